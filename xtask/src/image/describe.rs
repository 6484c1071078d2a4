//! What an image says of itself: its labels, its pins and its CycloneDX bill of materials. Nothing in them depends on the
//! machine, the clock, or whether a component was built, cached or pulled.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::foreign::BaseImage;
use crate::build::{Done, Finished};
use crate::fetch::mirrors::redacted;
use crate::load::profile::{DebianPackage, Profile};
use crate::resolve::Resolved;
use crate::resolve::component::Component;
use crate::resolve::sources::{Origin, Source};
use crate::store::PatchOutcome;
use crate::{arch, oci};

pub struct Description<'a> {
    pub resolved: &'a Resolved,
    pub done: &'a Done,
    /// The components that have files in the image. The others may still be linked into those.
    pub shipped: &'a [&'a Finished],
    pub profile: &'a Profile,
    pub base: Option<&'a BaseImage>,
}

fn pin_of(source: &Source) -> String {
    if source.is_local() { "a local folder".into() } else { source.origin.pin() }
}

fn is_public(url: &&String) -> bool {
    url.starts_with("https://")
}

impl Description<'_> {
    fn sources(&self) -> BTreeMap<&String, &Source> {
        let inputs = self.resolved.components.iter().flat_map(|component| &component.inputs);
        inputs.map(|input| (&input.source.name, &input.source)).collect()
    }

    fn version_of(&self, component: &Component) -> Option<&String> {
        self.resolved.sources[component.main_source.as_ref()?].version.as_ref()
    }

    /// The components that the image holds, be it only inside others.
    fn held(&self) -> Vec<&Component> {
        let shipped = Vec::from_iter(
            self.resolved
                .components
                .iter()
                .filter(|component| self.shipped.iter().any(|finished| finished.name == component.name)),
        );
        let is_held = |component: &&Component| {
            shipped.iter().any(|other| other.name == component.name || other.all_depends.contains(&component.name))
        };
        self.resolved.components.iter().filter(is_held).collect()
    }

    pub fn pins(&self) -> Value {
        let resolved = self.resolved;
        let sources = self
            .sources()
            .into_iter()
            .map(|(name, source)| (name, json!({"version": source.version, "pin": pin_of(source)})));
        let components = self
            .done
            .iter()
            .map(|(name, finished)| (name, json!({"digest": finished.digest, "patches": finished.patches})));
        json!({
            "format": 1, "toolchain": resolved.toolchain.name, "arch": Vec::from_iter(resolved.targets.iter().map(ToString::to_string)),
            "variants": resolved.variants, "host-tools": resolved.host.digest(), "sources": BTreeMap::from_iter(sources),
            "prebuilt": Vec::from_iter(resolved.components.iter().filter(|component| component.prebuilt).map(|component| &component.name)),
            "components": BTreeMap::from_iter(components), "base": self.base.map(|base| oci::name_of(base.digest)),
        })
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        let toolchain = &self.resolved.toolchain;
        let licenses =
            BTreeSet::from_iter(self.held().into_iter().filter_map(|component| component.recipe.license.as_deref()));
        let licenses = licenses
            .into_iter()
            .map(|license| if license.contains(" OR ") { format!("({license})") } else { license.to_owned() });
        let standard = [
            ("title", Some(format!("{} ({})", toolchain.name, self.profile.name))),
            ("description", Some(toolchain.description.as_ref().unwrap_or(&self.profile.description).to_string())),
            ("version", Some(toolchain.name.clone())),
            ("licenses", Some(Vec::from_iter(licenses).join(" AND ")).filter(|all| !all.is_empty())),
            ("base.name", self.base.and_then(|base| base.name.clone())),
            ("base.digest", self.base.map(|base| oci::name_of(base.digest))),
        ];
        let pins = BTreeMap::from_iter(self.sources().into_iter().map(|(name, source)| (name, pin_of(source))));
        let own = [
            ("arch", arch::joined(&self.resolved.targets, ",")),
            ("profile", self.profile.name.clone()),
            ("pins", json!(pins).to_string()),
        ];
        let standard =
            standard.into_iter().filter_map(|(name, value)| Some((format!("org.opencontainers.image.{name}"), value?)));
        standard.chain(own.map(|(name, value)| (format!("gfxforge.{name}"), value))).collect()
    }

    pub fn sbom(&self) -> Value {
        let (held, program) =
            (self.held(), json!({"type": "application", "name": "gfxforge", "version": env!("CARGO_PKG_VERSION")}));
        let mut components = Vec::from_iter(held.iter().map(|component| self.component(component)));
        match self.base {
            Some(base) => components.push(json!({"type": "container", "name": base.name.as_deref().unwrap_or("base"), "version": oci::name_of(base.digest)})),
            None => components.extend(self.profile.base.packages.iter().map(|package| debian_package(package, &self.profile.base.suite))),
        }
        components.extend(self.profile.with_gfxforge.then(|| program.clone()));
        let dependencies = held
            .iter()
            .map(|component| json!({"ref": component.name, "dependsOn": BTreeSet::from_iter(&component.depends)}));
        json!({
            "bomFormat": "CycloneDX", "specVersion": "1.6", "version": 1,
            "metadata": {
                "tools": {"components": [program]},
                "component": {"type": "container", "name": self.resolved.toolchain.name, "version": self.profile.name},
            },
            "components": components, "dependencies": Vec::from_iter(dependencies),
        })
    }

    fn component(&self, component: &Component) -> Value {
        let finished = &self.done[&component.name];
        let applied = finished.patches.iter().filter(|patch| patch.outcome == PatchOutcome::Applied);
        let properties =
            applied.map(|patch| ("patch", patch.name.clone())).chain([("digest", finished.digest.to_string())]);
        let mut entry = json!({
            "type": "library", "bom-ref": component.name, "name": component.name,
            "properties": Vec::from_iter(properties.map(|(name, value)| json!({"name": format!("gfxforge:{name}"), "value": value}))),
            "pedigree": {"ancestors": Vec::from_iter(component.inputs.iter().flat_map(|input| ancestors(&input.source)))},
        });
        self.version_of(component).into_iter().for_each(|version| entry["version"] = json!(version));
        component.recipe.description.iter().for_each(|text| entry["description"] = json!(text));
        component.recipe.license.iter().for_each(|license| entry["licenses"] = json!([{"expression": license}]));
        entry
    }
}

fn hashes(sha256: crate::digest::Digest) -> Value {
    json!([{"alg": "SHA-256", "content": sha256}])
}

fn ancestors(source: &Source) -> Vec<Value> {
    let mut entry = json!({"type": "library", "name": source.name, "properties": [{"name": "gfxforge:pin", "value": pin_of(source)}]});
    source.version.iter().for_each(|version| entry["version"] = json!(version));
    let (kind, url) = match &source.origin {
        Origin::Conda(packages) => {
            return packages
                .iter()
                .map(
                    |package| json!({"type": "library", "name": package.file_name(), "hashes": hashes(package.sha256)}),
                )
                .collect();
        }
        Origin::Archive(archive) => {
            entry["hashes"] = hashes(archive.sha256);
            ("source-distribution", archive.urls.iter().find(is_public))
        }
        Origin::Git(commit) => ("vcs", Some(&commit.url).filter(is_public)),
        Origin::Merge(_) | Origin::Folder(_) => ("", None),
    };
    url.into_iter().for_each(|url| entry["externalReferences"] = json!([{"type": kind, "url": redacted(url)}]));
    vec![entry]
}

fn debian_package(package: &DebianPackage, suite: &str) -> Value {
    let escaped = |text: &str| text.replace('+', "%2B");
    let purl = format!(
        "pkg:deb/debian/{}@{}?arch={}&distro={suite}",
        escaped(package.name()),
        escaped(&package.version),
        package.architecture()
    );
    json!({"type": "library", "name": package.name(), "version": package.version, "purl": purl, "hashes": hashes(package.sha256)})
}
