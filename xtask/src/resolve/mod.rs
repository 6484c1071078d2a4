//! From a toolchain and the user's choices to a closed set of components. Nothing is fetched, run or written here.

pub mod brief;
pub mod component;
pub mod conditions;
pub mod patches;
pub mod sources;
pub mod steps;
pub mod substitute;
pub mod usage;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use self::component::Component;
use self::conditions::{Judge, Mode};
use self::sources::{Override, Sources};
use crate::arch::Target;
use crate::error::Failure;
use crate::load::document::Text;
use crate::load::recipe::{self, Recipe};
use crate::load::toolchain::{self, Host, Toolchain};
use crate::load::workspace::Workspace;

pub const DEFAULT_HOST: &str = "clang";

/// What the command line adds to a toolchain.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Request {
    pub targets: Vec<Target>,
    pub variants: Vec<String>,
    pub prebuilt: Vec<String>,
    pub host: Option<String>,
    pub overrides: BTreeMap<String, Override>,
    /// CMake cache entries by component.
    pub defines: BTreeMap<String, BTreeMap<String, String>>,
    pub debug: Vec<String>,
    pub quick: Vec<String>,
}

pub struct Resolved {
    pub toolchain: Toolchain,
    pub request: Request,
    pub host: Host,
    pub targets: Vec<Target>,
    pub variants: BTreeSet<String>,
    /// The components that the toolchain and its variants name.
    pub listed: Vec<Text>,
    pub sources: Sources,
    /// Each after its dependencies.
    pub components: Vec<Component>,
}

impl Resolved {
    pub fn component(&self, name: &str) -> Result<&Component> {
        let found = self.components.iter().find(|component| component.name == name);
        found.ok_or_else(|| Failure::unknown("component", name, self.components.iter().map(|other| &other.name)).into())
    }

    pub fn judge<'a>(&'a self, workspace: &'a Workspace) -> Judge<'a> {
        let Self { toolchain, sources, variants, listed, .. } = self;
        Judge { workspace, toolchain, sources, variants, listed, mode: Mode::default() }
    }

    /// Keeps only the named components and what they depend on.
    pub fn narrow_to(&mut self, names: &[String]) -> Result<()> {
        let mut wanted: BTreeSet<String> = names.iter().cloned().collect();
        for name in names {
            wanted.extend(self.component(name)?.all_depends.iter().cloned());
        }
        self.components.retain(|component| wanted.contains(&component.name));
        Ok(())
    }
}

struct Resolver<'a> {
    workspace: &'a Workspace,
    toolchain: &'a Toolchain,
    request: &'a Request,
    host: Host,
    base: Recipe,
    sources: Sources,
    variants: BTreeSet<String>,
    listed: Vec<Text>,
    /// The recipe that stands in for each prebuilt component.
    prebuilt: BTreeMap<String, Text>,
}

pub fn resolve(workspace: &Workspace, toolchain: Toolchain, request: &Request) -> Result<Resolved> {
    let (variants, listed) = apply_variants(&toolchain, request)?;
    if listed.is_empty() {
        bail!(
            Failure::input(format!("the toolchain `{}` has no components", toolchain.name))
                .hint("list them in `components`")
        );
    }
    let host = request.host.as_deref().map(Text::from).or(toolchain.host.clone()).unwrap_or(DEFAULT_HOST.into());
    let resolver = Resolver {
        workspace,
        toolchain: &toolchain,
        request,
        host: Host::load(workspace, &host)?,
        base: Recipe::load(workspace, &recipe::BASE.into())?,
        sources: sources::resolve(&toolchain.source, &request.overrides)?,
        variants,
        listed,
        prebuilt: choose_prebuilt(&toolchain, request)?,
    };
    let mut components = Vec::new();
    for name in &resolver.listed {
        resolver.visit(name, &mut Vec::new(), &mut components)?;
    }
    let Resolver { host, sources, variants, listed, .. } = resolver;
    let resolved = Resolved {
        toolchain,
        request: request.clone(),
        host,
        targets: request.targets.clone(),
        variants,
        listed,
        sources,
        components,
    };
    check_request_has_effect(&resolved, request)?;
    Ok(resolved)
}

impl Resolver<'_> {
    fn visit(&self, name: &Text, trail: &mut Vec<String>, done: &mut Vec<Component>) -> Result<()> {
        if done.iter().any(|component| component.name == name.as_str()) {
            return Ok(());
        }
        if let Some(start) = trail.iter().position(|open| open == name.as_str()) {
            let names: Vec<&str> = trail[start..].iter().map(String::as_str).collect();
            bail!(toolchain::cycle("components depend on", &names, name));
        }
        let mut component = self.component(name)?;
        trail.push(name.to_string());
        for dependency in &component.depends {
            self.visit(dependency, trail, done)?;
        }
        trail.pop();
        for dependency in done.iter().filter(|other| component.depends.iter().any(|name| name.as_str() == other.name)) {
            component.all_depends.insert(dependency.name.clone());
            component.all_depends.extend(dependency.all_depends.iter().cloned());
        }
        done.push(component);
        Ok(())
    }

    fn judge(&self, component: &str) -> Judge<'_> {
        let names = |components: &[String]| components.iter().any(|name| name == component);
        let Self { workspace, toolchain, sources, variants, listed, .. } = self;
        Judge {
            workspace,
            toolchain,
            sources,
            variants,
            listed,
            mode: Mode { debug: names(&self.request.debug), quick: names(&self.request.quick) },
        }
    }
}

fn apply_variants(toolchain: &Toolchain, request: &Request) -> Result<(BTreeSet<String>, Vec<Text>)> {
    let names: BTreeSet<Text> =
        toolchain.variants.iter().cloned().chain(request.variants.iter().map(|name| name.as_str().into())).collect();
    let declared = names
        .iter()
        .map(|name| toolchain.variant.get(name).ok_or_else(|| name.unknown("variant", toolchain.variant.keys())));
    let declared = declared.collect::<Result<Vec<_>, _>>()?;
    let listed = toolchain.components.iter().chain(declared.iter().flat_map(|variant| &variant.components));
    let listed = listed.filter(|name| !declared.iter().any(|variant| variant.without.contains(name)));
    Ok((names.iter().map(Text::to_string).collect(), listed.cloned().collect()))
}

fn choose_prebuilt(toolchain: &Toolchain, request: &Request) -> Result<BTreeMap<String, Text>> {
    let always = toolchain.prebuilt.iter().filter(|(_, prebuilt)| prebuilt.always).map(|(name, _)| name.as_str());
    let choose = |name: &str| {
        let Some((key, prebuilt)) = toolchain.prebuilt.get_key_value(name) else {
            bail!(Failure::unknown("prebuilt component", name, toolchain.prebuilt.keys()));
        };
        if let Some(reason) = &prebuilt.refuse {
            bail!(
                Failure::input(format!("`{}` cannot use a prebuilt {name}: {reason}", toolchain.name))
                    .hint(format!("leave out `--prebuilt {name}` to build it from source"))
            );
        }
        Ok((
            name.to_owned(),
            prebuilt.recipe.clone().ok_or_else(|| key.error("this table needs a `recipe` or `refuse`"))?,
        ))
    };
    always.chain(request.prebuilt.iter().map(String::as_str)).map(choose).collect()
}

/// An option that changes nothing would let the user believe in a build that did not happen.
fn check_request_has_effect(resolved: &Resolved, request: &Request) -> Result<()> {
    for name in request.defines.keys().chain(&request.prebuilt).chain(&request.debug).chain(&request.quick) {
        resolved.component(name)?;
    }
    Ok(())
}

pub fn check_overrides_have_effect(resolved: &Resolved, overrides: &BTreeMap<String, Override>) -> Result<()> {
    let inputs = || resolved.components.iter().flat_map(|component| &component.inputs);
    for name in overrides.keys() {
        let pin = resolved.sources[name].origin.pin();
        if !inputs().any(|input| input.source.origin.pin() == pin) {
            bail!(
                Failure::input(format!("`--source {name}` has no effect: no component is built from it"))
                    .hint("a prebuilt component does not use its source")
            );
        }
    }
    Ok(())
}
