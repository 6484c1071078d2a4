//! Keys. A key is the SHA-256 of a readable manifest, so explaining a rebuild is comparing two manifests.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::digest::Digest;
use crate::load::recipe::Kind;
use crate::load::toolchain::Host;
use crate::resolve::component::Component;

/// Raised whenever this program would make other bytes from the same manifest.
const BUILDER_VERSION: u32 = 2;

/// Everything that decides a component's output, one fact to a line.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Manifest(pub BTreeMap<String, String>);

#[derive(Serialize)]
pub struct Change {
    pub input: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl Manifest {
    /// `contents` has the digest of each source that is being worked on, and `outputs` the digest of each dependency, by name.
    pub fn new(
        component: &Component,
        host: &Host,
        contents: &BTreeMap<String, Digest>,
        outputs: &BTreeMap<String, Digest>,
    ) -> Self {
        let mut manifest = Self::default();
        manifest.add("builder", json!(BUILDER_VERSION));
        manifest.add("kind", json!(component.kind));
        if component.kind != Kind::Copy {
            manifest.add("host-tools", json!(host.digest()));
            manifest.add("dependency", json!(outputs));
        }
        for input in &component.inputs {
            let name = &input.source.name;
            manifest.add(&format!("source.{name}"), json!(input.source.origin.pin()));
            manifest.add(&format!("unpack.{name}"), json!(input.part));
            manifest.add(&format!("unpack.{name}.to"), json!(input.place));
        }
        for (name, content) in contents {
            manifest.add(&format!("source.{name}"), json!(format!("files {content}")));
        }
        let candidates = component.patches.iter().filter_map(|patch| Some((patch, patch.body.as_ref()?)));
        for (index, (patch, body)) in candidates.enumerate() {
            let facts = json!({"name": patch.name, "pin": body.pin(), "to": patch.source, "strip": patch.strip, "if": patch.verdict.open});
            manifest.add(&format!("patch.{}", index + 1), facts);
            manifest.add(&format!("patch.{}.top", index + 1), json!(patch.top));
        }
        for (name, text) in &component.probes {
            manifest.add(&format!("probe.{name}"), json!(Digest::of(text)));
            manifest.add("probe-command", json!(component.probe_command));
        }
        for (compiling, steps) in &component.alternatives {
            let probes: Vec<&str> = compiling.iter().map(String::as_str).collect();
            manifest.add(
                &if probes.is_empty() { "recipe".into() } else { format!("recipe({})", probes.join(",")) },
                json!(steps),
            );
        }
        manifest
    }

    /// Empty lists and tables are left out, so that a new recipe key changes no existing key.
    fn add(&mut self, name: &str, value: Value) {
        match value {
            Value::Object(table) => {
                table.into_iter().for_each(|(key, value)| self.add(&format!("{name}.{key}"), value))
            }
            Value::Null => {}
            Value::Array(items) if items.is_empty() => {}
            Value::String(text) => drop(self.0.insert(name.to_owned(), text)),
            other => drop(self.0.insert(name.to_owned(), other.to_string())),
        }
    }

    pub fn of_reused_tree(&self) -> Self {
        let mut manifest = self.clone();
        manifest.add("build-tree", json!("reused"));
        manifest
    }

    pub fn key(&self) -> Digest {
        Digest::of_json(self)
    }

    pub fn changes_since(&self, earlier: &Self) -> Vec<Change> {
        let inputs: std::collections::BTreeSet<&String> = self.0.keys().chain(earlier.0.keys()).collect();
        let change = |input: &String| Change {
            input: input.clone(),
            before: earlier.0.get(input).cloned(),
            after: self.0.get(input).cloned(),
        };
        inputs.into_iter().map(change).filter(|change| change.before != change.after).collect()
    }
}
