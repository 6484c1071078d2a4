//! A toolchain as an OCI image: a base, a layer for each component, and a small last one that describes them. Every byte
//! follows from the inputs, so the digest is the same on any machine.

pub mod base;
pub mod describe;
pub mod foreign;
mod layer;
pub mod output;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use self::foreign::BaseImage;
use self::layer::{Layer, Plan};
use crate::assemble;
use crate::build::{Builder, Done};
use crate::load::profile::{Files, Profile};
use crate::oci::{self, Descriptor, Manifest};
use crate::resolve::usage::{PREFIX, Usage};
use crate::store::tarball::TIME;
use crate::store::tree::{Node, Role, Tree};
use crate::store::{self, Store};

const ROOT: &str = "opt/rocm";
/// Hides all that lower layers have in its folder.
const OPAQUE_WHITEOUT: &str = ".wh..wh..opq";
const STANDARD_LABELS: &str = "org.opencontainers.";
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Docker takes 125 layers, and users add their own.
const MOST_COMPONENT_LAYERS: usize = 60;

pub struct Image {
    pub manifest: Vec<u8>,
    pub config: Vec<u8>,
    pub layers: Vec<Layer>,
}

pub struct Request<'a> {
    pub profile: &'a Profile,
    /// In the place of the profile's packages.
    pub base: Option<BaseImage>,
    pub labels: BTreeMap<String, String>,
}

pub fn make(builder: &Builder, done: &Done, usage: &Usage, request: Request) -> Result<Image> {
    let (store, profile) = (builder.store(), request.profile);
    let is_runtime = profile.files == Files::Runtime;
    let mut parts: Vec<(String, Tree)> = Vec::new();
    let mut shipped = Vec::new();
    for finished in builder.in_order(done) {
        let mut tree = store.tree(finished.digest)?;
        tree.0.retain(|_, entry| entry.role <= if is_runtime { Role::Runtime } else { Role::Devel });
        // A licence is worth a layer only beside what it covers.
        if is_runtime && tree.0.keys().all(|path| crate::build::output::is_license(path)) {
            continue;
        }
        shipped.push(finished);
        match parts.get_mut(MOST_COMPONENT_LAYERS - 1) {
            Some((name, last)) => {
                *name += &format!(", {}", finished.name);
                last.0.extend(tree.0);
            }
            None => parts.push((finished.name.clone(), tree)),
        }
    }
    if shipped.is_empty() {
        anyhow::bail!(
            crate::error::Failure::input(format!(
                "no file of this toolchain is tagged for the profile `{}`",
                profile.name
            ))
            .hint("list them in `output.runtime` of their recipes")
        );
    }
    let description = describe::Description {
        resolved: builder.resolved,
        done,
        shipped: &shipped,
        profile,
        base: request.base.as_ref(),
    };
    let mut last = if is_runtime { BTreeMap::new() } else { assemble::generated_files(usage) };
    last.insert("share/gfxforge/pins.json".into(), format!("{:#}\n", description.pins()));
    last.insert("share/gfxforge/sbom.cdx.json".into(), format!("{:#}\n", description.sbom()));
    let last = store.add_texts(&last.into_iter().map(|(path, text)| (path, text.into_bytes())).collect())?;
    let mut labels = description.labels();
    labels.extend(request.labels);
    let has = |path: &str| parts.iter().map(|(_, tree)| tree).chain([&last]).any(|tree| tree.has(path));
    let (mut layers, mut config) =
        request.base.map_or((Vec::new(), default_config()), |base| (base.layers, base.config));
    config["config"]["Env"] = json!(environment(&config["config"]["Env"], usage, profile, has));

    let first = if layers.is_empty() {
        base::plan(builder.fetcher, &profile.base)
    } else {
        // Folders of different layers are merged, which would mix the base's own ROCm into ours.
        let whiteout = Tree::from_iter([(OPAQUE_WHITEOUT.into(), store.add_text(b"")?)]);
        Plan::of_tree("empty-root".into(), ROOT, whiteout)
    };
    let mut plans = vec![first];
    plans.extend(parts.into_iter().map(|(name, tree)| Plan::of_tree(name, ROOT, tree)));
    if profile.with_gfxforge {
        plans.push(Plan::of_tree(
            "gfxforge".into(),
            "usr/local/bin",
            Tree::from_iter([("gfxforge".into(), own_program(store)?)]),
        ));
    }
    plans.push(Plan::of_tree("description".into(), ROOT, last));
    let ours = layer::make_all(store, &plans)?;

    let created = jiff::Timestamp::from_second(TIME as i64)?.to_string();
    labels.entry("org.opencontainers.image.created".into()).or_insert(created.clone());
    // Without an entry for each of the base's layers, the history would be refused.
    let mut history = config["history"].as_array().cloned().unwrap_or_else(|| vec![json!({}); layers.len()]);
    history.extend(
        ours.iter().map(|layer| json!({"created": created, "created_by": format!("gfxforge: {}", layer.name)})),
    );
    layers.extend(ours);
    // These describe the base, and would pass for a description of this image.
    if let Some(inherited) = config["config"]["Labels"].as_object_mut() {
        inherited.retain(|name, _| !name.starts_with(STANDARD_LABELS));
    }
    labels.iter().for_each(|(name, value)| config["config"]["Labels"][name] = json!(value));
    let config = json!({"created": created, "config": config["config"], "history": history});
    let config = serde_json::to_vec(&oci::image_config(layers.iter().map(|layer| layer.content), config))?;
    labels.retain(|name, _| name.starts_with(STANDARD_LABELS));
    let descriptors = layers.iter().map(|layer| layer.descriptor.clone()).collect();
    let manifest = Manifest { annotations: labels, ..Manifest::new(Descriptor::of(oci::CONFIG, &config), descriptors) };
    Ok(Image { manifest: serde_json::to_vec(&manifest)?, config, layers })
}

fn default_config() -> Value {
    json!({"config": {"Cmd": ["/bin/bash"]}})
}

/// The base's variables with the toolchain's on top, less those that name a path which the profile leaves out.
fn environment(of_base: &Value, usage: &Usage, profile: &Profile, has: impl Fn(&str) -> bool) -> Vec<String> {
    let is_there = |value: &String| value.strip_prefix(PREFIX).is_none_or(&has);
    let mut usage = Usage { env: usage.env.clone(), prepend: usage.prepend.clone(), ..Usage::default() };
    usage.env.retain(|_, value| is_there(value));
    usage.prepend.values_mut().for_each(|folders| folders.retain(is_there));
    usage.prepend.retain(|_, folders| !folders.is_empty());
    let inherited = of_base.as_array().into_iter().flatten().filter_map(|variable| variable.as_str()?.split_once('='));
    let inherited = Vec::from_iter(inherited.filter_map(|(name, value)| Some((name, without_other_releases(value)?))));
    let own = profile.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let variables = [("PATH", DEFAULT_PATH)]
        .into_iter()
        .chain(inherited.iter().map(|(name, value)| (*name, value.as_str())))
        .chain(own)
        .map(|(name, value)| (name.into(), value.into()));
    let variables = usage.environment(&Path::new("/").join(ROOT), variables);
    variables.iter().map(|(name, value)| format!("{}={}", name.display(), value.display())).collect()
}

/// A search path less the folders of a release that the base has beside `/opt/rocm`, or `None` if it has no others.
fn without_other_releases(value: &str) -> Option<String> {
    let kept = Vec::from_iter(value.split(':').filter(|folder| !folder.starts_with(&format!("/{ROOT}-"))));
    (!kept.is_empty()).then(|| kept.join(":"))
}

/// Through /proc, since Cargo may have replaced the file while we ran.
fn own_program(store: &Store) -> Result<Node> {
    let path = Path::new("/proc/self/exe");
    let blob = store::tree::Blob {
        sha256: crate::digest::Digest::of_file(path)?,
        size: fs_err::metadata(path)?.len(),
        executable: true,
    };
    if !store.has(&blob) {
        store.add_expected(fs_err::File::open(path)?, &blob)?;
    }
    Ok(Node::File(blob))
}
