//! `init`: a workspace with a toolchain of its own on top of a built-in one.

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde_json::json;
use toml_edit::Value;

use super::Answer;
use crate::error::Failure;
use crate::load::schema;
use crate::load::toolchain::{Location, Toolchain};
use crate::load::workspace::{CONFIG_FILE, is_name};
use crate::options::Choice;
use crate::session::Session;
use crate::store::cache::write_atomically;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("base").required(true).args(["rocm", "toolchain"])))]
pub struct Options {
    /// Where the workspace goes
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// The ROCm release to start from
    #[arg(long, value_name = "X.Y[.Z]")]
    rocm: Option<String>,
    /// The built-in toolchain to start from
    #[arg(long, value_name = "NAME")]
    toolchain: Option<String>,
    /// The workspace's GPU targets [default: those of the machine that builds]
    #[arg(long, value_name = "A[,A…]")]
    arch: Vec<String>,
    /// What to call the new toolchain
    #[arg(long, default_value = "custom")]
    name: String,
}

pub fn run(session: &Session, options: &Options) -> Result<Answer> {
    let (name, built_in) = (&options.name, crate::load::workspace::Workspace { root: None });
    let choice = Choice {
        rocm: options.rocm.clone(),
        toolchain: options.toolchain.clone(),
        arch: options.arch.clone(),
        ..Choice::default()
    };
    let Location::Named(base) = Location::find(&built_in, &session.reference(&choice)?, "".as_ref())? else {
        bail!(Failure::input("a workspace starts from a built-in toolchain").hint("`gfxforge list` shows them"));
    };
    if !is_name(name) || Toolchain::names(&built_in).contains(name) || name == "targets" {
        bail!(
            Failure::input(format!("`{name}` cannot name the new toolchain"))
                .hint("use letters, digits and `-_.+`, and no built-in name")
        );
    }
    let targets = if options.arch.is_empty() { Vec::new() } else { session.targets(&choice)? };
    let arch = match Value::from_iter(targets.iter().map(ToString::to_string)) {
        _ if targets.is_empty() => "# arch = [\"gfx1102\"]".to_owned(),
        list => format!("arch = {list}"),
    };
    let toolchain = format!(
        "#:schema ../schemas/toolchain.json\ndescription = \"{base}, with our changes\"\nextends = \"{base}\"\n\n\
         # A file in recipes/ adds a component, or replaces the built-in one of its name.\n# components = [\"my-library\"]\n#\n\
         # [source.my-library]\n# path = \"../my-library\"\n"
    );
    let mut files = vec![
        (CONFIG_FILE.to_owned(), format!("#:schema schemas/config.json\ntoolchain = \"{name}\"\n{arch}\n")),
        (format!("toolchains/{name}.toml"), toolchain),
        ("cache/.gitignore".into(), "*\n".into()),
    ];
    files.extend(schema::ALL.iter().map(|(kind, text)| (format!("schemas/{kind}.json"), (*text).to_owned())));
    if let Some((path, _)) = files.iter().find(|(path, _)| options.folder.join(path).symlink_metadata().is_ok()) {
        bail!(
            Failure::input(format!("{} already exists", options.folder.join(path).display()))
                .hint("nothing was written")
        );
    }
    files.iter().try_for_each(|(path, text)| write_atomically(&options.folder.join(path), text.as_bytes()))?;
    ["recipes", "patches"].iter().try_for_each(|folder| fs_err::create_dir_all(options.folder.join(folder)))?;
    let folder = fs_err::canonicalize(&options.folder)?;
    let text = format!(
        "{} is a workspace, whose toolchain `{name}` extends {base}.\nThere, run:  gfxforge build\n",
        folder.display()
    );
    Ok(Answer::new(
        text,
        json!({"workspace": folder, "toolchain": name, "extends": base, "files": Vec::from_iter(files.iter().map(|(path, _)| path))}),
    ))
}
