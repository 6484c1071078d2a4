//! Images and tarballs of a small toolchain, on a base of one package.

use std::collections::BTreeMap;
use std::io::Read;

use serde_json::{Value, json};

use crate::lab::{Lab, assert_has, sha256};
use crate::remote::stack;
use crate::server::{Server, response};

/// The stack, and a profile `devel` whose base comes from a mirror in a folder.
pub fn lab_with_profile() -> Lab {
    let lab = stack();
    let mut data = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_gnu();
    header.set_size(2);
    header.set_mode(0o755);
    for path in ["./usr/bin/shell", "./usr/share/man/page", "./usr/share/certificates/a", "./usr/share/certificates/b"]
    {
        data.append_data(&mut header, path, &path.as_bytes()[path.len() - 2..]).unwrap();
    }
    header.set_size(0);
    header.set_entry_type(tar::EntryType::Symlink);
    data.append_link(&mut header, "./usr/sbin/link", "/usr/bin/shell").unwrap();
    let (data, mut package) = (data.into_inner().unwrap(), ar::Builder::new(Vec::new()));
    package.append(&ar::Header::new(b"data.tar".into(), data.len() as u64), &data[..]).unwrap();
    let package = package.into_inner().unwrap();
    lab.write("snapshot/archive/debian/20270101T000000Z/pool/main/s/shells/shell_1+b1_amd64.deb", &package);
    lab.append("gfxforge.toml", "mirrors = { debian = 'nowhere', debian-snapshot = 'snapshot' }");
    let profile = format!(
        "description = 'A test'\nenv.LANG = 'C'\n[base]\nsuite = 'test'\nspecs = ['shell']\nskip = ['usr/share/man']\nfolders.tmp = 0o1777
        concatenate.'etc/all' = 'usr/share/certificates/*'\nsnapshot = '20270101T000000Z'
        packages = [{{ file = 'shells/shell_1+b1_amd64.deb', version = '2:1+b1', sha256 = '{}' }}]",
        sha256(&package)
    );
    lab.write("toolchains/images/devel.toml", &profile);
    lab.write("toolchains/images/runtime.toml", format!("files = 'runtime'\nwith-gfxforge = false\n{profile}"));
    lab
}

pub fn image(lab: &Lab, options: &[&str]) -> Value {
    lab.run(&[&["image", "--json"], options].concat()).ok().json()
}

/// Each entry's mode, and its content or the target of its link.
fn entries(tar: impl Read) -> BTreeMap<String, (u32, Vec<u8>)> {
    let read = |entry: std::io::Result<tar::Entry<_>>| {
        let mut entry = entry.unwrap();
        let mut bytes = entry.link_name_bytes().unwrap_or_default().into_owned();
        entry.read_to_end(&mut bytes).unwrap();
        (entry.path().unwrap().display().to_string(), (entry.header().mode().unwrap(), bytes))
    };
    tar::Archive::new(tar).entries().unwrap().map(read).collect()
}

/// The configuration and the files of a saved image, with every digest checked on the way.
fn open(lab: &Lab, file: &str) -> (Value, BTreeMap<String, (u32, Vec<u8>)>) {
    let outer = entries(std::fs::File::open(lab.path(file)).unwrap());
    let blob = |descriptor: &Value| {
        let bytes = &outer[&format!("blobs/{}", descriptor["digest"].as_str().unwrap().replace(':', "/"))].1;
        assert_eq!(
            (json!(format!("sha256:{}", sha256(bytes))), json!(bytes.len())),
            (descriptor["digest"].clone(), descriptor["size"].clone())
        );
        bytes
    };
    let parse = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).unwrap();
    let manifest = parse(blob(&parse(&outer["index.json"].1)["manifests"][0]));
    let (config, mut files) = (parse(blob(&manifest["config"])), BTreeMap::new());
    for (index, layer) in manifest["layers"].as_array().unwrap().iter().enumerate() {
        let mut tar = Vec::new();
        flate2::read::MultiGzDecoder::new(&blob(layer)[..]).read_to_end(&mut tar).unwrap();
        assert_eq!(config["rootfs"]["diff_ids"][index], format!("sha256:{}", sha256(&tar)));
        files.extend(entries(&tar[..]));
    }
    (config, files)
}

#[test]
fn an_image_has_the_base_the_toolchain_its_environment_and_its_description() {
    let lab = lab_with_profile();
    lab.append("recipes/top.toml", "license = 'MIT'\nuse.env.TOP = '${prefix}/top'");
    image(&lab, &["--output", "devel.tar", "--label", "org.opencontainers.image.revision=a=b"]);
    let (config, files) = open(&lab, "devel.tar");
    let text = |path: &str| String::from_utf8(files[path].1.clone()).unwrap();
    assert_eq!((files["tmp/"].0, files["opt/rocm/bin/tool"].0, files["opt/rocm/top"].0), (0o1777, 0o755, 0o644));
    assert_eq!(
        [text("usr/sbin/link"), text("etc/all"), text("opt/rocm/share/licenses/bottom/LICENSE")],
        ["../bin/shell", "/a/b", "Free"]
    );
    assert!(files.contains_key("opt/rocm/activate") && !files.contains_key("usr/share/man/page"));
    assert_has(&text("var/lib/dpkg/status"), &["Package: shell\n", "Version: 2:1+b1\n"]);
    assert_has(
        &text("opt/rocm/share/gfxforge/sbom.cdx.json"),
        &["pkg:deb/debian/shell@2:1%2Bb1?arch=amd64", "\"expression\": \"MIT\""],
    );
    let pin = format!("sha256 {}", sha256(&std::fs::read(lab.path("archives/bottom.tar.gz")).unwrap()));
    assert_has(&text("opt/rocm/share/gfxforge/pins.json"), &[&pin]);
    assert_has(
        &config["config"]["Env"].to_string(),
        &["\"PATH=/opt/rocm/bin:/usr/local/sbin:", "ROCM_PATH=/opt/rocm\"", "TOP=/opt/rocm/top", "LANG=C"],
    );
    assert_has(&config["config"]["Labels"].to_string(), &[&pin, "image.revision\":\"a=b", "image.licenses\":\"MIT"]);

    image(&lab, &["--profile", "runtime", "--output", "runtime.tar"]);
    let (config, files) = open(&lab, "runtime.tar");
    let in_root = files
        .keys()
        .filter_map(|path| path.strip_prefix("opt/rocm/"))
        .filter(|path| !path.is_empty() && !path.ends_with('/'));
    assert_eq!(
        Vec::from_iter(in_root),
        ["lib/data", "share/gfxforge/pins.json", "share/gfxforge/sbom.cdx.json", "share/licenses/bottom/LICENSE"]
    );
    assert!(!config["config"]["Env"].to_string().contains("TOP="));
}

#[test]
fn images_and_tarballs_are_the_same_from_another_cache_and_machine() {
    let mut lab = lab_with_profile();
    let make = |lab: &Lab, options: &[&str]| {
        let digest = image(lab, &[options, &["--output", "image.tar"]].concat())["digest"].clone();
        let export = |file| drop(lab.run(&[&["export", "--output", file], options].concat()).ok());
        ["t.tar.gz", "t.tar.zst", "t.tar"].into_iter().for_each(export);
        (
            digest,
            ["image.tar", "t.tar.gz", "t.tar.zst", "t.tar"].map(|file| sha256(&std::fs::read(lab.path(file)).unwrap())),
        )
    };
    let first = make(&lab, &[]);
    drop(lab.build(&["--remote", "team", "--push", "--only", "middle"]));
    lab.add_cache("other");
    lab.env.extend([("TZ", "XYZ-9"), ("RAYON_NUM_THREADS", "7")].map(|(name, value)| (name.into(), value.into())));
    assert_eq!(make(&lab, &["--cache", "other", "--remote", "team"]), first);

    lab.write("image.tar", "overwritten");
    assert_eq!(make(&lab, &[]), first);
    let read = |file: &str| std::fs::read(lab.path(file)).unwrap();
    assert!(zstd::decode_all(&read("t.tar.zst")[..]).unwrap() == read("t.tar"));
    let script = "for file in t.tar t.tar.gz; do rm -rf rocm; tar xf $file; (. rocm/activate; link; cat \"$ROCM_PATH/top\"); done";
    assert_eq!(lab.tool(&["bash", "-ec", script]), lab.build(&[]).read("top").repeat(2));
}

#[test]
fn a_change_to_one_component_changes_its_layer_and_the_description() {
    let lab = lab_with_profile();
    let before = image(&lab, &["--output", "image.tar"]);
    lab.replace("recipes/top.toml", "echo 1", "echo 2");
    let after = image(&lab, &["--output", "image.tar"]);
    let changed = after["layers"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|layer| !before["layers"].as_array().unwrap().contains(layer));
    assert_eq!(Vec::from_iter(changed.map(|layer| &layer["name"])), ["top", "description"]);

    // The budget must not take the base's files while the toolchain builds.
    lab.replace("recipes/top.toml", "echo 2", "echo 3");
    let stacked = image(&lab, &["--base", "image.tar", "--output", "stacked.tar", "--budget", "1kB"]);
    let (config, files) = open(&lab, "stacked.tar");
    assert!(files.contains_key("opt/rocm/.wh..wh..opq"));
    assert_eq!(config["config"]["Labels"]["org.opencontainers.image.base.digest"], after["digest"]);
    assert_eq!((stacked["layers"].as_array().unwrap().len(), config["history"].as_array().unwrap().len()), (10, 10));
}

#[test]
fn a_failed_push_exits_3_and_sets_no_tag() {
    let lab = lab_with_profile();
    let registry = Server::start(|request| match request.number {
        ..3 => response("200 OK", "", b""),
        _ => response("403 Forbidden", "", b""),
    });
    drop(lab.run(&["image", "--push", &format!("{}/team/rocm:1", registry.url)]).fails(3, &["cannot push", "403"]));
    assert!(registry.requests().iter().all(|request| !request.path.contains("manifests")));
}

#[test]
fn mistakes_show_before_anything_is_built_or_written() {
    let lab = lab_with_profile();
    lab.write("notes.tar", "not an image");
    for (arguments, complaint) in [
        (&["image"][..], "--output"),
        (&["image", "--output", "a.tar", "--profile", "devl"], "did you mean `devel`?"),
        (&["image", "--output", "recipes"], "is a folder"),
        (&["image", "--output", "a.tar", "--label", "name"], "is not `NAME=VALUE`"),
        (&["image", "--output", "a.tar", "--tag", "Capital"], "lower case"),
        (&["image", "--output", "a.tar", "--base", "notes.tar"], "cannot use notes.tar as the base"),
        (&["export", "--output", "a.zip"], "end it in .tar.gz"),
    ] {
        drop(lab.run(&[arguments, &["--offline"]].concat()).fails(2, &[complaint]));
    }
    assert!(!lab.path("cache/roots").exists());
    drop(lab.run(&["image", "--output", "a.tar", "--size-limit", "10kB"]).fails(1, &["over the limit of 10.00 kB"]));
    assert!(!lab.path("a.tar").exists());
}

#[test]
fn fetch_gets_a_profiles_base_for_use_offline() {
    let lab = lab_with_profile();
    drop(lab.run(&["fetch", "--profile", "devel"]).ok());
    ["snapshot", "archives"].iter().for_each(|folder| lab.remove(folder));
    image(&lab, &["--output", "image.tar", "--offline"]);
    assert!(open(&lab, "image.tar").1.contains_key("usr/bin/shell"));
}

#[test]
fn a_base_hands_down_neither_its_identity_nor_its_own_rocm() {
    let lab = lab_with_profile();
    let profile = lab.read("toolchains/images/devel.toml");
    lab.write(
        "toolchains/images/old.toml",
        format!("env.LD_LIBRARY_PATH = '/opt/rocm-6.4/lib:/mine'\nenv.HIP_PATH = '/opt/rocm-6.4'\n{profile}"),
    );
    image(
        &lab,
        &[
            "--profile",
            "old",
            "-o",
            "old.tar",
            "--label",
            "org.opencontainers.image.revision=old",
            "--label",
            "team=ours",
        ],
    );
    image(&lab, &["--base", "old.tar", "-o", "new.tar"]);
    let config = open(&lab, "new.tar").0["config"].to_string();
    assert_has(&config, &["\"LD_LIBRARY_PATH=/mine\"", "\"team\":\"ours\""]);
    assert!(!config.contains("HIP_PATH") && !config.contains("revision"), "{config}");
}
