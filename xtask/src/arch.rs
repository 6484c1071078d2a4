//! GPU targets: what `--arch` accepts, and which GPUs the kernel reports.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, bail};
use rustix::fs::Access;

use crate::error::Failure;

/// Every known processor, with the features that a target ID may set for it.
pub type Catalogue = BTreeMap<String, Vec<String>>;

/// A target ID such as `gfx90a:xnack+`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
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

    /// Whether its code is finalised only when it is loaded, for whatever GPU is there.
    pub fn is_spirv(&self) -> bool {
        self.processor.ends_with("spirv")
    }

    /// A target ID that a program printed or that we stored, which needs no checking.
    pub fn reported(id: &str) -> Self {
        let mut parts = id.trim().split(':');
        let processor = parts.next().unwrap_or_default().to_owned();
        let features = parts.map(|part| (part.trim_end_matches(['+', '-']).to_owned(), part.ends_with('+')));
        Self { processor, features: features.collect() }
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
        let found = local_processors();
        if found.is_empty() {
            bail!(
                Failure::input(format!("`--arch native` found no AMD GPU in {}", topology().display()))
                    .hint("name the target, as in `--arch gfx1102`")
            );
        }
        names.extend(found);
    }
    if names.is_empty() {
        names = local_processors();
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

pub fn require_some(targets: &[Target]) -> Result<&[Target]> {
    if targets.is_empty() {
        bail!(
            Failure::input("no GPU target was chosen, and this machine has no AMD GPU")
                .hint("name one with `--arch`, as in `--arch gfx1102`")
        );
    }
    Ok(targets)
}

pub fn joined(targets: &[Target], separator: &str) -> String {
    targets.iter().map(Target::to_string).collect::<Vec<_>>().join(separator)
}

fn topology() -> PathBuf {
    std::env::var_os("GFXFORGE_TOPOLOGY").map_or_else(|| "/sys/class/kfd/kfd/topology/nodes".into(), PathBuf::from)
}

pub struct Gpu {
    pub processor: String,
    pub has_sramecc: bool,
    /// Whether this process may open it. A container sees the topology of GPUs that it was not given.
    pub usable: bool,
}

fn local_processors() -> Vec<String> {
    local_gpus().into_iter().map(|gpu| gpu.processor).collect()
}

/// The GPUs that the kernel reports, in the order in which the runtime numbers them.
pub fn local_gpus() -> Vec<Gpu> {
    const SRAMECC_CAPABILITY: u64 = 1 << 26;
    let can_open = |device: &str| rustix::fs::access(device, Access::READ_OK | Access::WRITE_OK).is_ok();
    let nodes = std::fs::read_dir(topology()).into_iter().flatten().flatten();
    let gpus = nodes.filter_map(|node| {
        let number: u32 = node.file_name().to_str()?.parse().ok()?;
        // A GPU that a cgroup hides has a node whose properties cannot be read.
        let properties = std::fs::read_to_string(node.path().join("properties")).ok()?;
        let property = |name: &str| {
            properties.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.trim().parse::<u64>().ok())
        };
        let version = property("gfx_target_version").filter(|&version| version != 0)?;
        let render_node = property("drm_render_minor").map(|minor| format!("/dev/dri/renderD{minor}"));
        let gpu = Gpu {
            processor: processor_name(version / 10000, version / 100 % 100, version % 100),
            has_sramecc: property("capability").is_some_and(|bits| bits & SRAMECC_CAPABILITY != 0),
            usable: render_node.is_none_or(|node| can_open("/dev/kfd") && can_open(&node)),
        };
        Some((number, gpu))
    });
    gpus.collect::<BTreeMap<_, _>>().into_values().collect()
}

pub fn processor_name(major: u64, minor: u64, stepping: u64) -> String {
    format!("gfx{major}{minor:x}{stepping:x}")
}
