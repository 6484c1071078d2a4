//! `image`: the toolchain as a container image, in a file or in a registry.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use serde_json::json;

use super::Answer;
use crate::error::Failure;
use crate::image::foreign::BaseImage;
use crate::image::{self, Request};
use crate::load::profile::Profile;
use crate::oci;
use crate::oci::reference::Reference;
use crate::oci::registry::Registry;
use crate::options::Choice;
use crate::progress::{self, bytes};
use crate::resolve::usage::Usage;
use crate::session::Session;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("destination").required(true).multiple(true).args(["output", "push"])))]
pub struct Options {
    /// `devel` compiles and tests HIP projects, and `runtime` runs them
    #[arg(long, value_name = "NAME", default_value = "devel")]
    profile: String,
    /// Write a file for `docker load` or `podman load`
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Push to a registry, as in registry.example/team/rocm:7.0; `http://` in front turns TLS off
    #[arg(long, value_name = "REF")]
    push: Vec<String>,
    /// The name that the file loads as [default: localhost/TOOLCHAIN:PROFILE]
    #[arg(long, value_name = "NAME", requires = "output")]
    tag: Option<String>,
    /// Build on this image, from a registry or a file, in the place of the profile's packages
    #[arg(long, value_name = "REF|FILE")]
    base: Option<String>,
    /// Add a label, or replace one
    #[arg(long, value_name = "NAME=VALUE")]
    label: Vec<String>,
    /// Fail, and write and push nothing, if the compressed layers take more than this
    #[arg(long, value_name = "SIZE")]
    size_limit: Option<ByteSize>,
    #[command(flatten)]
    choice: Choice,
}

fn tagged(text: &str) -> Result<Reference> {
    let reference = Reference::parse(text)?;
    if reference.digest.is_some() {
        bail!(Failure::input(format!("`{text}` has a digest, which follows from the image and cannot be chosen")));
    }
    Ok(Reference { tag: Some(reference.tag_or_latest().to_owned()), ..reference })
}

/// Any text as a part of an image's name.
fn slug(text: &str) -> String {
    let words = Vec::from_iter(
        text.split(|c: char| !c.is_ascii_alphanumeric() && c != '.')
            .map(|word| word.trim_matches('.'))
            .filter(|word| !word.is_empty()),
    );
    if words.is_empty() { "rocm".into() } else { words.join("-").to_lowercase() }
}

pub fn run(session: &Session, options: &Options) -> Result<Answer> {
    let profile = Profile::load(&session.workspace, &options.profile)?;
    let destinations = options.push.iter().map(|text| tagged(text)).collect::<Result<Vec<_>>>()?;
    let label = |text: &String| {
        let parts = text.split_once('=').filter(|(name, _)| !name.is_empty());
        parts
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .ok_or_else(|| Failure::input(format!("`--label {text}` is not `NAME=VALUE`")))
    };
    let labels = options.label.iter().map(label).collect::<Result<_, _>>()?;
    options.output.iter().try_for_each(|file| super::check_destination(file))?;
    let chosen = session.choose(&options.choice, &[])?;
    let default_name = format!("localhost/{}:{}", slug(&chosen.resolved.toolchain.name), slug(&profile.name));
    let name = tagged(options.tag.as_ref().unwrap_or(&default_name))?;
    let usage = Usage::of(&chosen.resolved, &session.workspace)?;
    // A wrong base shows before hours of building. Eviction could take its files, so that waits for the end.
    let began = SystemTime::now();
    let base = options.base.as_ref().map(|base| BaseImage::get(&session.fetcher, base)).transpose()?;
    let (done, _) = session.make_root(&chosen, &usage, session.default_prefix(&chosen))?;
    let image = image::make(&session.builder(&chosen), &done, &usage, Request { profile: &profile, base, labels })?;

    let (digest, size) =
        (oci::name_of(image.digest()), image.layers.iter().map(|layer| layer.descriptor.size).sum::<u64>());
    let rows = image
        .layers
        .iter()
        .map(|layer| vec![layer.name.clone(), bytes(layer.descriptor.size), layer.descriptor.digest.short()]);
    let table = progress::table(&Vec::from_iter(rows));
    if let Some(ByteSize(limit)) = options.size_limit.filter(|limit| size > limit.0) {
        bail!(Failure::failed(format!(
            "the image has {}, over the limit of {}\n{}",
            bytes(size),
            bytes(limit),
            table.trim_end()
        )));
    }
    let (mut text, mut sent) = (format!("{table}\n{digest}, {} compressed\n", bytes(size)), BTreeSet::new());
    if let Some(file) = &options.output {
        image.save(&session.store().cache, &name, file)?;
        text += &format!("Wrote {}, which loads as {name}\n", file.display());
    }
    for reference in &destinations {
        let pushed = image.push(&Registry::new(reference.clone(), session.fetcher.offline));
        let pushed = pushed.map_err(|error| Failure::surroundings(format!("cannot push {reference}: {error:#}")))?;
        let count = image.layers.iter().filter(|layer| pushed.contains(&layer.descriptor.digest)).count();
        text += &format!("Pushed {reference}, which lacked {count} of the {} layers\n", image.layers.len());
        sent.extend(pushed);
    }
    session.hold_to_budget(began)?;
    let layers = image.layers.iter().map(|layer| {
        let oci::Descriptor { digest, size, .. } = layer.descriptor;
        json!({"name": layer.name, "digest": oci::name_of(digest), "size": size, "sent": sent.contains(&digest)})
    });
    let json = json!({
        "digest": digest, "size": size, "layers": Vec::from_iter(layers), "file": options.output,
        "name": options.output.as_ref().map(|_| name.to_string()), "pushed": Vec::from_iter(destinations.iter().map(ToString::to_string)),
    });
    Ok(Answer::new(text, json))
}
