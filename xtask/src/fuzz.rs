//! Seeded mutations of good inputs, for each parser that is our own. Any answer will do but a panic or a hang.
//! `GFXFORGE_FUZZ=N` tries N inputs on each, in the place of a few.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::load::document::Text;
use crate::load::recipe::Recipe;
use crate::load::toolchain::{self, Toolchain};
use crate::load::workspace::{Workspace, parse_bytes};
use crate::resolve::substitute::Scope;
use crate::store::Store;
use crate::store::cache::Cache;

const BUILT_IN: Workspace = Workspace { root: None };
const ODD_PIECES: [&[u8]; 22] = [
    b"\0",
    b"\xff",
    b"\xff\xff\xff\xff\xff\xff\xff\xff",
    b"\r\n",
    b"\n",
    b"${",
    b"}",
    b"$",
    b"..",
    b"/",
    b":",
    b"@",
    b"-",
    b"+",
    b"\\",
    b"[",
    b"{",
    b"\x1b[",
    b"99999999999999999999",
    "é".as_bytes(),
    "İ".as_bytes(),
    "\u{2003}".as_bytes(),
];

fn mutated(random: &mut fastrand::Rng, samples: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = samples[random.usize(..samples.len())].clone();
    for _ in 0..random.usize(1..5) {
        let start = random.usize(..=bytes.len());
        let end = (start + random.usize(..12)).min(bytes.len());
        let (other, odd) = (&samples[random.usize(..samples.len())], ODD_PIECES[random.usize(..ODD_PIECES.len())]);
        match random.u8(..6) {
            0 => bytes.truncate(start),
            1 => drop(bytes.drain(start..end)),
            2 => bytes[start..end].iter_mut().take(1).for_each(|byte| *byte = random.u8(..)),
            3 => bytes[start..].iter_mut().zip(odd).for_each(|(byte, odd)| *byte = *odd),
            4 => drop(bytes.splice(start..start, odd.to_vec())),
            _ => {
                drop(bytes.splice(
                    start..end,
                    other.iter().skip(random.usize(..=other.len())).take(random.usize(..40)).copied(),
                ))
            }
        }
    }
    bytes
}

fn fuzz(samples: impl IntoIterator<Item = impl AsRef<[u8]>>, parse: impl Fn(&[u8])) {
    let samples = Vec::from_iter(samples.into_iter().map(|sample| sample.as_ref().to_vec()));
    let (count, mut random) =
        (std::env::var("GFXFORGE_FUZZ").map_or(200, |count| count.parse().unwrap()), fastrand::Rng::with_seed(12));
    for _ in 0..count {
        let input = mutated(&mut random, &samples);
        assert!(
            catch_unwind(AssertUnwindSafe(|| parse(&input))).is_ok(),
            "it panicked on b\"{}\"",
            input.escape_ascii()
        );
    }
}

fn fuzz_text(samples: &[&str], parse: impl Fn(&str)) {
    fuzz(samples, |bytes| parse(&String::from_utf8_lossy(bytes)));
}

#[test]
fn targets_versions_days_and_image_names() {
    let catalogue = toolchain::catalogue(&BUILT_IN).unwrap();
    let samples = [
        "gfx90a:xnack+:sramecc-,gfx1102",
        "GFX11-generic;amdgcnspirv",
        ">=6.1, <7.*",
        "therock@2026-11-01",
        "20261101",
        "http://a.b:5000/c/d:e@sha256:00",
    ];
    fuzz_text(&samples, |text| {
        crate::arch::choose(&[text.into()], &catalogue).ok();
        crate::arch::Target::reported(text);
        crate::version::Range::try_from(text.to_owned()).map(|range| range.contains(text)).ok();
        crate::feeds::split_reference(text);
        crate::feeds::parse_day(text).ok();
        if let Ok(reference) = crate::oci::reference::Reference::parse(text) {
            let url = url::Url::parse(&reference.url()).unwrap();
            assert!(url.path() == format!("/v2/{}/", reference.repository) && url.username().is_empty());
        }
    });
}

#[test]
fn substitutions_and_patterns() {
    let vars = Recipe::load(&BUILT_IN, &"base".into()).unwrap().vars;
    let sources = crate::resolve::sources::resolve(
        &Toolchain::load(&BUILT_IN, &"debian-13".into()).unwrap().source,
        &Default::default(),
    )
    .unwrap();
    fuzz_text(
        &[
            "${cxx-runtime} $${HOME} ${major:clr}",
            "lib/{a,b*}/**/[a-c]?.so",
            "${file:checks/project}/${text:use/compiler.sh}",
        ],
        |text| {
            let (mut scope, words) = (Scope::new(&BUILT_IN, &sources, &[], &vars, "/files"), [Text::from(text)]);
            scope.command(&words).ok();
            scope.patterns(&words).map(|patterns| patterns.matches("lib/a/b.so")).ok();
        },
    );
}

#[test]
fn recipes_and_toolchains_with_their_error_messages() {
    let files = ["recipes/comgr.toml", "recipes/hipcc.toml", "toolchains/common.toml"];
    let render = |error: anyhow::Error| crate::error::Failure::of(&error).render(false);
    fuzz(files.map(|file| BUILT_IN.read(file).unwrap().unwrap()), |bytes| {
        parse_bytes::<Recipe>("file".into(), bytes.to_vec()).map_err(render).ok();
        let toolchain = parse_bytes::<Toolchain>("file".into(), bytes.to_vec());
        toolchain
            .and_then(|toolchain| crate::resolve::sources::resolve(&toolchain.source, &Default::default()))
            .map_err(render)
            .ok();
    });
}

#[test]
fn logs() {
    let logs = crate::store::cache::children(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/logs").as_ref());
    fuzz(std::collections::BTreeSet::from_iter(logs).iter().map(|file| std::fs::read(file).unwrap()), |bytes| {
        drop(crate::diagnose::diagnose(bytes, None).unwrap().to_string());
    });
}

#[test]
fn offload_bundles() {
    let id = b"hipv4-amdgcn-amd-amdhsa--gfx1102";
    let numbers = [1, 56 + id.len() as u64, 4, id.len() as u64].map(u64::to_le_bytes).concat();
    let bundle = [b"__CLANG_OFFLOAD_BUNDLE__", &numbers[..], id, b"code"].concat();
    let compressed = [b"CCOB\x02\0\x01\0", &[0; 16][..], &zstd::encode_all(&bundle[..], 0).unwrap()].concat();
    assert!(
        [&bundle, &compressed].iter().all(|sample| crate::assemble::offload::code_objects(sample).unwrap().len() == 1)
    );
    fuzz([bundle, compressed], |bytes| drop(crate::assemble::offload::code_objects(bytes)));
}

#[test]
fn archives_and_the_files_that_are_audited_and_compared() {
    let folder = tempfile::tempdir().unwrap();
    let (store, file) = (Store { cache: Cache::at(folder.path()).unwrap() }, folder.path().join("input"));
    let mut tree = store.add_texts(&[(format!("a/{}", "long".repeat(40)), b"text".to_vec())].into()).unwrap();
    tree.insert("b".into(), crate::store::tree::Node::Link("a/../b".into()));
    let tar = crate::store::tarball::write(&store, &tree, "top", &Default::default(), Vec::new()).unwrap();
    let mut package = ar::Builder::new(Vec::new());
    package.append(&ar::Header::new(b"data.tar".into(), tar.len() as u64), &tar[..]).unwrap();
    let samples = [tar, package.into_inner().unwrap(), std::fs::read("/bin/true").unwrap()];
    let tree_of = |bytes: &[u8]| store.add_texts(&[("file".into(), bytes.to_vec())].into()).unwrap();
    fuzz(&samples, |bytes| {
        // With their checksums mended, damaged headers get past the tar crate and reach our code.
        let mut mended = bytes.to_vec();
        for block in mended.chunks_exact_mut(512).filter(|block| block[257..].starts_with(b"ustar")) {
            let mut header = tar::Header::from_byte_slice(block).clone();
            header.set_cksum();
            block.copy_from_slice(header.as_bytes());
        }
        std::fs::write(&file, &mended).unwrap();
        if let Ok(tree) = crate::fetch::archive::unpack(&store, &file, &|_| true) {
            assert!(
                tree.0.keys().all(|path| crate::patterns::normalize(path).as_ref() == Some(path) && !path.is_empty())
            );
        }
        crate::elf::linking(std::fs::File::open(&file).unwrap());
        let (changed, original) =
            (tree_of(bytes), samples.iter().min_by_key(|sample| sample.len().abs_diff(bytes.len())).unwrap());
        crate::verify::compare::differences(&store, &tree_of(original), &changed).unwrap();
        changed.blobs().for_each(|blob| std::fs::remove_file(store.blob_path(&blob)).unwrap());
    });
}

#[test]
fn a_section_that_lies_past_the_end_of_its_file() {
    let folder = tempfile::tempdir().unwrap();
    let (store, whole) = (Store { cache: Cache::at(folder.path()).unwrap() }, std::fs::read("/bin/true").unwrap());
    let (mut damaged, table) = (whole.clone(), u64::from_le_bytes(whole[40..48].try_into().unwrap()) as usize);
    damaged[table + 64 + 31] = 0xff;
    let [whole, damaged] = [whole, damaged].map(|bytes| store.add_texts(&[("file".into(), bytes)].into()).unwrap());
    assert_eq!(crate::verify::compare::differences(&store, &whole, &damaged).unwrap()[0].parts.len(), 1);
}
