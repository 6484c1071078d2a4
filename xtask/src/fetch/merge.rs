//! A three-way merge of trees, for trying a branch's commits as the branch that merged them would have had them. Only
//! the files that recipes use are merged, so a conflict in tests or documents is no obstacle.

use anyhow::{Result, bail};

use crate::error::Failure;
use crate::git;
use crate::store::Store;
use crate::store::tree::{Entry, Node, Tree};

pub fn merge(store: &Store, [base, ours, theirs]: &[Tree; 3]) -> Result<Tree> {
    let mut merged = Tree::default();
    for path in std::collections::BTreeSet::from_iter(ours.0.keys().chain(theirs.0.keys())) {
        let entry = match [base, ours, theirs].map(|tree| tree.0.get(path)) {
            [base, ours, theirs] if base == theirs || ours == theirs => ours.cloned(),
            [base, ours, theirs] if base == ours => theirs.cloned(),
            versions => Some(merge_file(store, path, versions)?),
        };
        merged.0.extend(entry.map(|entry| (path.clone(), entry)));
    }
    Ok(merged)
}

fn merge_file(store: &Store, path: &str, versions: [Option<&Entry>; 3]) -> Result<Entry> {
    let conflict = || Failure::input(format!("it conflicts with the branch that merged it, in {path}"));
    let [Some(Node::File(base)), Some(Node::File(ours)), Some(Node::File(theirs))] =
        versions.map(|entry| Some(&entry?.node))
    else {
        bail!(conflict())
    };
    let output = git::standalone("/".as_ref(), ["merge-file", "--stdout"])
        .args([ours, base, theirs].map(|blob| store.blob_path(blob)))
        .output()?;
    if !output.status.success() {
        bail!(conflict());
    }
    let executable = if ours.executable == base.executable { theirs.executable } else { ours.executable };
    Ok(Entry { node: Node::File(store.add_bytes(&output.stdout, executable)?), role: Default::default() })
}
