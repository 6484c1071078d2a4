//! Archives and packages, from servers on loopback.

use std::sync::{Arc, Barrier};

use crate::lab::{COPY, Lab, archive, sha256};
use crate::server::{Server, dead_url, response};

fn content() -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(4);
    archive("top/", &[("file", "content"), ("filler", &(0..20_000).map(|_| random.alphanumeric()).collect::<String>())])
}

/// A lab whose one component copies the source with these keys.
fn lab_with(keys: &str) -> Lab {
    let lab = Lab::bare();
    lab.toolchain(&["a"]);
    lab.write("recipes/a.toml", COPY);
    lab.append("toolchains/t.toml", &format!("[source.a]\n{keys}"));
    lab
}

fn lab_with_urls(urls: &[&str]) -> Lab {
    lab_with(&format!("url = {urls:?}\nsha256 = '{}'", sha256(&content())))
}

fn lab_with_file(bytes: &[u8]) -> Lab {
    let server = Server::of_files(vec![("/a".into(), bytes.to_vec())]);
    lab_with(&format!("url = '{}/a'\nsha256 = '{}'", server.url, sha256(bytes)))
}

#[test]
fn mirrors_are_tried_in_turn() {
    let missing = Server::of_files(Vec::new());
    let portal = Server::start(|_| response("200 OK", "", b"<html>Please log in</html>"));
    let good = Server::start(|_| response("200 OK", "Content-Encoding: gzip\r\n", &content()));
    assert_eq!(lab_with_urls(&[&dead_url(), &missing.url, &portal.url, &good.url]).build(&[]).read("file"), "content");
    assert_eq!([missing, portal, good].map(|server| server.requests().len()), [1, 1, 1]);
}

#[test]
fn a_cut_download_resumes_and_a_busy_server_is_asked_again() {
    let server = Server::start(|request| match (request.number, request.from) {
        (0, _) => response("429 Too Many Requests", "Retry-After: 0\r\n", b""),
        (_, None) => response("200 OK", "", &content())[..5000].to_vec(),
        (_, Some(from)) => {
            response("206 Partial Content", &format!("Content-Range: bytes {from}-/*\r\n"), &content()[from..])
        }
    });
    assert_eq!(lab_with_urls(&[&server.url]).build(&[]).read("file"), "content");
    assert!(server.requests()[2].from.is_some_and(|from| from > 4000));
}

#[test]
fn what_an_earlier_run_left_does_no_harm() {
    let ignores_ranges = Server::start(|_| response("200 OK", "", &content()));
    let honours_ranges = Server::start(|request| match request.from {
        Some(from) => {
            response("206 Partial Content", &format!("Content-Range: bytes {from}-/*\r\n"), &content()[from..])
        }
        None => response("200 OK", "", &content()),
    });
    for server in [ignores_ranges, honours_ranges] {
        let lab = lab_with_urls(&[&server.url]);
        lab.write(&format!("cache/downloads/{}.part", sha256(&content())), "not the start of the file");
        assert_eq!(lab.build(&[]).read("file"), "content");
    }
}

#[test]
fn a_wrong_checksum_shows_both_hashes_and_builds_nothing() {
    let other = archive("top/", &[("file", "tampered")]);
    let received = sha256(&other);
    let server = Server::start(move |_| response("200 OK", "", &other));
    let lab = lab_with_urls(&[&server.url]);
    drop(lab.run(&["build"]).fails(3, &["wrong checksum", &sha256(&content()), &received]));
    assert_eq!(std::fs::read_dir(lab.path("cache/downloads")).unwrap().count(), 0);
    assert!(!lab.path("cache/v1/keys").exists());
}

#[test]
fn a_damaged_file_in_the_cache_is_not_built() {
    let lab = lab_with_file(&content());
    lab.write(&format!("cache/downloads/{}", sha256(&content())), archive("top/", &[("file", "damaged")]));
    drop(lab.run(&["build"]).fails(3, &["wrong checksum"]));
    assert_eq!(lab.build(&[]).read("file"), "content");
}

#[test]
fn downloads_run_in_parallel() {
    let (lab, both_waiting) = (Lab::bare(), Arc::new(Barrier::new(2)));
    let server = Server::start(move |request| {
        both_waiting.wait();
        response("200 OK", "", &archive("top", &[(&request.path, "")]))
    });
    lab.toolchain(&["a", "b"]);
    for name in ["a", "b"] {
        lab.write(&format!("recipes/{name}.toml"), COPY);
        let hash = sha256(&archive("top/", &[(name, "")]));
        lab.append("toolchains/t.toml", &format!("[source.{name}]\nurl = '{}/{name}'\nsha256 = '{hash}'", server.url));
    }
    assert_eq!(lab.build(&[]).files(), ["a", "b"]);
}

#[test]
fn fetch_then_offline_works_and_offline_never_connects() {
    let server = Server::start(|_| response("200 OK", "", &content()));
    let lab = lab_with_urls(&[&server.url.replace("://", "://user:secret@")]);
    let refusal = lab.run(&["build", "--offline"]).fails(3, &["cannot get a", "--offline", "gfxforge fetch"]);
    assert!(!refusal.stderr.contains("secret") && server.requests().is_empty());
    drop(lab.run(&["fetch"]).ok());
    std::fs::rename(lab.path("cache"), lab.path("carried")).unwrap();
    assert_eq!(lab.build(&["--offline", "--cache", "carried"]).read("file"), "content");
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn a_proxy_is_honoured() {
    let (proxy, origin) = (Server::start(|_| response("200 OK", "", &content())), format!("{}/a.tar.gz", dead_url()));
    let mut lab = lab_with_urls(&[&origin]);
    for (name, value) in
        [("http_proxy", proxy.url.as_str()), ("HTTP_PROXY", &proxy.url), ("no_proxy", ""), ("NO_PROXY", "")]
    {
        lab.env.insert(name.into(), value.into());
    }
    assert_eq!(lab.build(&[]).read("file"), "content");
    assert_eq!(proxy.requests()[0].path, origin);
}

#[test]
fn configured_mirrors_replace_a_host_or_serve_by_hash() {
    let upstream = dead_url();
    let server = Server::of_files(vec![
        ("/mirror/x/a.tar.gz".into(), content()),
        (format!("/all/{}", sha256(&content())), content()),
    ]);
    for mirror in [format!("'{upstream}/' = '{}/mirror'", server.url), format!("downloads = ['{}/all']", server.url)] {
        let lab = lab_with_urls(&[&format!("{upstream}/x/a.tar.gz")]);
        lab.write("config/gfxforge/gfxforge.toml", format!("[mirrors]\n{mirror}"));
        assert_eq!(lab.build(&[]).read("file"), "content");
    }
}

#[test]
fn a_debian_package_comes_from_the_pool_or_else_from_the_snapshots() {
    let mut package = ar::Builder::new(Vec::new());
    for (name, bytes) in
        [("debian-binary", b"2.0\n".to_vec()), ("data.tar.gz", archive("./", &[("usr/include/a.h", "header")]))]
    {
        package.append(&ar::Header::new(name.into(), bytes.len() as u64), &bytes[..]).unwrap();
    }
    let package = package.into_inner().unwrap();
    for path in ["/debian/pool/main/liba/libabc/libabc-dev_1+dfsg_amd64.deb", "/snapshot/file/5ha1"] {
        let server = Server::of_files(vec![(path.into(), package.clone())]);
        let lab = lab_with(&format!(
            "debian = {{ package = 'libabc', file = 'libabc-dev_1+dfsg_amd64.deb', sha1 = '5HA1' }}\nsha256 = '{}'",
            sha256(&package)
        ));
        lab.append(
            "gfxforge.toml",
            &format!("[mirrors]\ndebian = '{0}/debian'\ndebian-snapshot = '{0}/snapshot'", server.url),
        );
        assert_eq!(lab.build(&[]).files(), ["usr/include/a.h"]);
    }
}

/// A conda package in the older of the two formats.
pub fn conda_package(name: &str, version: &str) -> Vec<u8> {
    use std::io::{Read, Write};
    let index = format!(
        r#"{{"name": "{name}", "version": "{version}", "build": "0", "build_number": 0, "subdir": "linux-64"}}"#
    );
    let paths = r#"{"paths_version": 1, "paths": [{"_path": "lib/a.pc", "path_type": "hardlink", "file_mode": "text", "prefix_placeholder": "/placeholder"}]}"#;
    let mut tar = Vec::new();
    let files = [("info/index.json", &*index), ("info/paths.json", paths), ("lib/a.pc", "prefix=/placeholder")];
    flate2::read::GzDecoder::new(&archive("", &files)[..]).read_to_end(&mut tar).unwrap();
    let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    encoder.write_all(&tar).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn conda_packages_are_installed_as_if_at_usr() {
    let package = conda_package("a", "1");
    let lab = lab_with(&format!("conda = [{{ file = 'linux-64/a-1-0.tar.bz2', sha256 = '{}' }}]", sha256(&package)));
    let server = Server::of_files(vec![("/linux-64/a-1-0.tar.bz2".into(), package)]);
    lab.append("gfxforge.toml", &format!("mirrors.conda-forge = '{}'", server.url));
    let built = lab.build(&[]);
    assert_eq!((built.files(), built.read("lib/a.pc").as_str()), (vec!["lib/a.pc".to_owned()], "prefix=/usr"));
}

#[test]
fn only_what_recipes_use_is_unpacked() {
    let lab = Lab::bare();
    lab.toolchain(&["part"]);
    lab.archive_source(
        "whole",
        &[("sub/lib/a", "1"), ("sub/lib/test/b", "2"), ("sub/docs/c", "3"), ("other/d", "4"), ("extra/e", "5")],
    );
    lab.append("toolchains/t.toml", "[source.part]\nfrom = 'whole'\nsubdir = 'sub'");
    lab.write(
        "recipes/part.toml",
        format!("{COPY}paths = ['lib']\nskip = ['*/test']\nextra.whole = {{ paths = ['extra'], into = 'vendor' }}"),
    );
    assert_eq!(lab.build(&[]).files(), ["lib/a", "vendor/extra/e"]);
    let is_stored = |text: &str| lab.path(&format!("cache/v1/files/{0:.2}/{0}", sha256(text.as_bytes()))).exists();
    assert_eq!(["1", "2", "3", "4", "5"].map(is_stored), [true, false, false, false, true]);
}

/// A plain tar file whose names are written as given, which the tar crate would not allow.
fn raw_tar(entries: &[(&str, tar::EntryType, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, kind, text) in entries {
        let (mut header, data) = (tar::Header::new_gnu(), if kind.is_file() { *text } else { "" });
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.as_old_mut().linkname[..text.len()].copy_from_slice(text.as_bytes());
        header.set_entry_type(*kind);
        header.set_size(data.len() as u64);
        header.set_mode(0o644);
        header.set_cksum();
        builder.append(&header, data.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

#[test]
fn archives_of_every_usual_shape_unpack() {
    use tar::EntryType::{Link, Regular, Symlink, XGlobalHeader};
    let like_githubs = raw_tar(&[
        ("pax_global_header", XGlobalHeader, ""),
        ("top/skipped", Regular, "x"),
        ("top/a", Link, "top/skipped"),
        ("top/b", Symlink, "a"),
    ]);
    let without_top = raw_tar(&[("./dir/skipped", Regular, ""), ("./a", Regular, "x"), ("./b", Regular, "x")]);
    for bytes in [
        zstd::encode_all(&like_githubs[..], 1).unwrap(),
        liblzma::encode_all(&without_top[..], 1).unwrap(),
        like_githubs,
    ] {
        let lab = lab_with_file(&bytes);
        lab.append("recipes/a.toml", "skip = ['**/skipped']");
        let built = lab.build(&[]);
        assert_eq!((built.files(), built.read("b").as_str()), (vec!["a".to_owned(), "b".to_owned()], "x"));
    }
}

#[test]
fn entries_that_leave_the_tree_are_refused() {
    use tar::EntryType::{Char, Regular, Symlink};
    for (entry, complaint) in [
        (("top/../../escape", Regular, "x"), "lies outside the archive"),
        (("/escape", Regular, "x"), "lies outside the archive"),
        (("top/link", Symlink, "../../escape"), "leads outside the archive"),
        (("top/device", Char, ""), "is a device"),
    ] {
        drop(lab_with_file(&raw_tar(&[entry])).run(&["build"]).fails(2, &["cannot unpack the source `a`", complaint]));
    }
}

#[test]
fn no_message_shows_a_password_or_a_token() {
    let server = Server::start(|_| response("401 Unauthorized", "WWW-Authenticate: Basic realm=\"x\"\r\n", b""));
    let at = |credentials: &str| server.url.replace("://", &format!("://{credentials}@"));
    let git = lab_with(&format!("git = '{}/a.git'\ncommit = '{}'", at("SECRET"), "1".repeat(40)));
    let mirrored = lab_with_urls(&[&format!("{}/a?token=SECRET", server.url)]);
    mirrored.append("gfxforge.toml", &format!("mirrors.downloads = '{}'", at("user:SECRET/SECRET")));
    for mut lab in [git, mirrored] {
        lab.env.insert("GIT_TERMINAL_PROMPT".into(), "0".into());
        let run = lab.run(&["build", "--json"]).fails(3, &["127.0.0.1"]);
        assert!(!run.stderr.contains("SECRET") && !run.stdout.contains("SECRET"), "{}", run.stderr);
    }
}
