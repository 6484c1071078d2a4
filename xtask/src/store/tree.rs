//! A listing of files by content. Sources, outputs and roots are all trees, so filtering and merging them moves no data.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::patterns::{self, Part};

/// No times, owners or empty folders: nothing that differs between two runs of the same build.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Tree(pub BTreeMap<String, Entry>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub node: Node,
    #[serde(default, skip_serializing_if = "Role::is_devel")]
    pub role: Role,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Node {
    File(Blob),
    Link(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Blob {
    pub sha256: Digest,
    pub size: u64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub executable: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Runtime,
    #[default]
    Devel,
    BuildOnly,
}

impl Role {
    fn is_devel(&self) -> bool {
        *self == Self::Devel
    }
}

#[derive(PartialEq)]
enum Astray {
    Outside,
    InCircles,
}

impl Tree {
    pub fn insert(&mut self, path: String, node: Node) {
        self.0.insert(path, Entry { node, role: Role::Devel });
    }

    pub fn digest(&self) -> Digest {
        Digest::of_json(self)
    }

    pub fn size(&self) -> u64 {
        self.blobs().map(|blob| blob.size).sum()
    }

    pub fn part(&self, part: &Part) -> Self {
        Self(self.0.iter().filter_map(|(path, entry)| Some((part.place(path)?.to_owned(), entry.clone()))).collect())
    }

    /// Puts `other` at `folder`, in the place of whatever was there.
    pub fn graft(&mut self, folder: &str, other: Self) {
        self.0.retain(|path, _| path != folder && patterns::below(path, folder).is_none());
        self.0.extend(other.0.into_iter().map(|(path, entry)| (patterns::join(folder, &path), entry)));
    }

    /// What `path` comes to once each link on the way is followed, or `None` if that leaves the tree or never ends.
    pub fn resolve(&self, path: &str) -> Option<String> {
        self.follow(path).ok()
    }

    fn follow(&self, path: &str) -> Result<String, Astray> {
        const MOST_LINKS: usize = 40;
        let (mut reached, mut ahead, mut links) = (Vec::new(), Vec::from_iter(path.rsplit('/')), 0);
        while let Some(part) = ahead.pop() {
            match part {
                "" | "." => {}
                ".." => drop(reached.pop().ok_or(Astray::Outside)?),
                _ => {
                    reached.push(part);
                    if let Some(Entry { node: Node::Link(target), .. }) = self.0.get(&reached.join("/")) {
                        links += 1;
                        if target.starts_with('/') || links > MOST_LINKS {
                            return Err(if links > MOST_LINKS { Astray::InCircles } else { Astray::Outside });
                        }
                        reached.pop();
                        ahead.extend(target.rsplit('/'));
                    }
                }
            }
        }
        Ok(reached.join("/"))
    }

    /// The file at `path`, following links that stay inside the tree.
    pub fn file(&self, path: &str) -> Option<Blob> {
        self.0.get(&self.resolve(path)?)?.blob()
    }

    /// Whether `path` leads to a file or a folder.
    pub fn has(&self, path: &str) -> bool {
        self.resolve(path)
            .is_some_and(|path| path.is_empty() || self.0.contains_key(&path) || self.first_inside(&path).is_some())
    }

    fn first_inside(&self, folder: &str) -> Option<&str> {
        let folder = format!("{folder}/");
        self.0
            .range::<String, _>(&folder..)
            .next()
            .map(|(inner, _)| inner.as_str())
            .filter(|inner| inner.starts_with(&folder))
    }

    pub fn blobs(&self) -> impl Iterator<Item = Blob> + '_ {
        self.0.values().filter_map(Entry::blob)
    }

    /// A link that leads outside the tree, be it only through other links, and its target.
    pub fn escaping_link(&self) -> Option<(&str, &str)> {
        self.0.iter().find_map(|(path, entry)| match &entry.node {
            Node::Link(target) if self.follow(path) == Err(Astray::Outside) => Some((path.as_str(), target.as_str())),
            _ => None,
        })
    }

    /// A file or link that another path uses as a folder. Writing such a tree could escape through the link.
    pub fn non_folder_parent(&self) -> Option<(&str, &str)> {
        self.0.keys().find_map(|path| Some((path.as_str(), self.first_inside(path)?)))
    }
}

impl Entry {
    pub fn blob(&self) -> Option<Blob> {
        if let Node::File(blob) = self.node { Some(blob) } else { None }
    }
}

impl FromIterator<(String, Node)> for Tree {
    fn from_iter<I: IntoIterator<Item = (String, Node)>>(nodes: I) -> Self {
        Self(nodes.into_iter().map(|(path, node)| (path, Entry { node, role: Role::Devel })).collect())
    }
}

/// The path that leads from `folder` to `path`, both given from the top of one tree.
pub fn relative(folder: &str, path: &str) -> String {
    let (from, to): (Vec<&str>, Vec<&str>) =
        (folder.split_terminator('/').collect(), path.split_terminator('/').collect());
    let shared = from.iter().zip(&to).take_while(|(left, right)| left == right).count();
    let steps: Vec<&str> = std::iter::repeat_n("..", from.len() - shared).chain(to[shared..].iter().copied()).collect();
    if steps.is_empty() { ".".into() } else { steps.join("/") }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_path(random: &mut fastrand::Rng) -> String {
        (0..random.usize(1..5)).map(|_| ["a", "a.b", "a-", "b"][random.usize(..4)]).collect::<Vec<_>>().join("/")
    }

    #[test]
    fn a_relative_link_leads_to_the_path_that_it_was_made_for() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let (link, path) = (random_path(&mut random), random_path(&mut random));
            let tree = Tree::from_iter([(format!("{link}/link"), Node::Link(relative(&link, &path)))]);
            assert_eq!(tree.resolve(&format!("{link}/link")), Some(path));
        }
    }

    #[test]
    fn a_file_used_as_a_folder_is_always_found() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let tree: Tree = (0..4).map(|_| (random_path(&mut random), Node::Link("x".into()))).collect();
            let expected =
                tree.0.keys().any(|outer| tree.0.keys().any(|inner| patterns::below(inner, outer).is_some()));
            assert_eq!(tree.non_folder_parent().is_some(), expected, "{tree:?}");
        }
    }
}
