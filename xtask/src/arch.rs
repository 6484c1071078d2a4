//! GPU targets: what `--arch` accepts, and which GPUs the kernel reports.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, bail};

use crate::error::Failure;

/// Every known processor, with the features that a target ID may set for it.
pub type Catalogue = BTreeMap<String, Vec<String>>;

/// A target ID such as `gfx90a:xnack+`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub processor: String,
    pub features: BTreeMap<String, bool>,
}

impl Target {
    fn parse(text: &str, catalogue: &Catalogue) -> Result<Self> {
        let mut parts = text.split(':');
        let processor = parts.next().unwrap_or_default().to_owned();
        let Some(known) = catalogue.get(&processor) else {
            bail!(Failure::unknown("GPU target", &processor, catalogue.keys()));
        };
        let mut features = BTreeMap::new();
        for part in parts {
            let Some(name) = part.strip_suffix(['+', '-']) else {
                bail!(
                    Failure::input(format!("the feature `{part}` of `{text}` is neither on nor off"))
                        .hint(format!("write `{part}+` or `{part}-`"))
                );
            };
            if !known.iter().any(|feature| feature == name) {
                bail!(Failure::unknown(&format!("{processor} feature"), name, known));
            }
            if features.insert(name.to_owned(), part.ends_with('+')).is_some() {
                bail!(Failure::input(format!("`{text}` sets `{name}` twice")));
            }
        }
        Ok(Self { processor, features })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.processor)?;
        self.features.iter().try_for_each(|(name, &on)| write!(formatter, ":{name}{}", if on { '+' } else { '-' }))
    }
}

/// The targets that the user wrote, sorted so that their order changes no key. None written means this machine's.
pub fn choose(written: &[String], catalogue: &Catalogue) -> Result<Vec<Target>> {
    let written = written.join(",").to_lowercase();
    let mut names: Vec<String> = Vec::new();
    for name in written.split([',', ';', ' ']).filter(|name| !name.is_empty()) {
        if name != "native" {
            names.push(name.to_owned());
            continue;
        }
        let found = local_gpus();
        if found.is_empty() {
            bail!(
                Failure::input(format!("`--arch native` found no AMD GPU in {}", topology().display()))
                    .hint("name the target, as in `--arch gfx1102`")
            );
        }
        names.extend(found);
    }
    if names.is_empty() {
        names = local_gpus();
    }
    let mut targets = names.iter().map(|name| Target::parse(name, catalogue)).collect::<Result<Vec<_>>>()?;
    targets.sort();
    targets.dedup();
    for pair in targets.windows(2) {
        if pair[0].processor == pair[1].processor && !pair[0].features.keys().eq(pair[1].features.keys()) {
            bail!(
                Failure::input(format!("clang cannot bundle `{}` with `{}`", pair[0], pair[1]))
                    .hint("set a feature in every ID of a processor, or in none")
            );
        }
    }
    Ok(targets)
}

pub fn joined(targets: &[Target], separator: &str) -> String {
    targets.iter().map(Target::to_string).collect::<Vec<_>>().join(separator)
}

fn topology() -> PathBuf {
    std::env::var_os("GFXFORGE_TOPOLOGY").map_or_else(|| "/sys/class/kfd/kfd/topology/nodes".into(), PathBuf::from)
}

/// The processor of each GPU that this process may use, in the order in which the runtime numbers them.
pub fn local_gpus() -> Vec<String> {
    let nodes = std::fs::read_dir(topology()).into_iter().flatten().flatten();
    let gpus = nodes.filter_map(|node| {
        let number: u32 = node.file_name().to_str()?.parse().ok()?;
        // A GPU that a cgroup hides has a node whose properties cannot be read.
        let properties = std::fs::read_to_string(node.path().join("properties")).ok()?;
        let version = properties.lines().find_map(|line| line.strip_prefix("gfx_target_version "))?;
        let version: u32 = version.trim().parse().ok().filter(|&version| version != 0)?;
        Some((number, format!("gfx{}{:x}{:x}", version / 10000, version / 100 % 100, version % 100)))
    });
    gpus.collect::<BTreeMap<_, _>>().into_values().collect()
}
