//! `patch`: turns the edits in a kept build tree into a patch file.

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde_json::json;

use super::Answer;
use crate::build::worktree::WorkTree;
use crate::error::Failure;
use crate::load::workspace::is_name;
use crate::options::Choice;
use crate::session::Session;
use crate::store::cache::write_atomically;

#[derive(clap::Args)]
pub struct Options {
    /// The component
    component: String,
    /// Write patches/COMPONENT/NAME.patch in the workspace [default: print the patch]
    #[arg(long, value_name = "NAME", conflicts_with = "output")]
    name: Option<String>,
    /// Write this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Take the edits of this extra source, not those of the main one
    #[arg(long = "in", value_name = "SOURCE")]
    in_source: Option<String>,
    #[command(flatten)]
    choice: Choice,
}

pub fn run(session: &Session, options: &Options) -> Result<Answer> {
    let name = &options.component;
    let chosen = session.choose(&options.choice, std::slice::from_ref(name))?;
    let component = chosen.resolved.component(name)?;
    let Some(tree) = session.builder(&chosen).kept_tree(component) else {
        bail!(
            Failure::input(format!("`{name}` has no kept build tree for these options"))
                .hint(format!("`gfxforge shell {name}` makes one"))
        );
    };
    let mut edits = WorkTree::at(session.store(), &tree).edits(&component.inputs)?;
    let source = options.in_source.clone().or(component.main_source.clone()).unwrap_or_default();
    let Some(patch) = edits.remove(&source) else {
        let failure =
            Failure::failed(format!("nothing has been edited in {}", tree.join("src").join(&source).display()));
        bail!(
            edits
                .keys()
                .fold(failure, |failure, other| failure.hint(format!("`--in {other}` takes the edits of that source")))
        );
    };
    for other in edits.keys() {
        crate::progress::warn(format!("`{other}` has edits too; `--in {other}` takes them"));
    }
    let under_patches =
        options.name.as_ref().map(|patch_name| format!("{name}/{}.patch", patch_name.trim_end_matches(".patch")));
    let file = match (&under_patches, &session.workspace.root) {
        (Some(_), _) if !options.name.as_deref().is_some_and(is_name) => {
            bail!(Failure::input("`--name` may hold only letters, digits and `-_.+`"))
        }
        (Some(path), Some(workspace)) => workspace.join("patches").join(path),
        (Some(_), None) => {
            bail!(Failure::input("`--name` needs a workspace").hint("give `--workspace`, or use `--output`"))
        }
        (None, _) => match &options.output {
            Some(file) => std::path::absolute(file)?,
            None => {
                let text = String::from_utf8(patch)
                    .map_err(|_| Failure::input("this patch is not UTF-8").hint("write it with `--output`"))?;
                return Ok(Answer::new(&text, json!({"patch": text})));
            }
        },
    };
    if file.exists() {
        bail!(
            Failure::input(format!("{} already exists", file.display()))
                .hint("choose another name; if the recipe applies that patch, the edits are on top of it")
        );
    }
    write_atomically(&file, &patch)?;
    let mut text = format!("Wrote {}\n", file.display());
    if let Some(path) = under_patches {
        text += &format!("To use it, add this to the recipe of {name}:\n\n[[patch]]\nfile = \"{path}\"\n");
        text.extend(options.in_source.as_ref().map(|source| format!("source = \"{source}\"\n")));
        let recipe = format!("recipes/{}.toml", chosen.resolved.toolchain.recipe_of(&name.as_str().into()));
        if session.workspace.own_file(&recipe).is_none() {
            text += &format!(
                "\nA {recipe} in the workspace replaces all of the built-in one, so start from `gfxforge show --file {recipe}`.\n"
            );
        }
    }
    Ok(Answer::new(text, json!({"file": file})))
}
