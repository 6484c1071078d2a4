//! The shared cache, in a folder and behind registries that misbehave.

use serde_json::{Value, json};

use crate::lab::{Built, COPY, Lab, Run, assert_has, flip_a_byte, noise, script_recipe, sha256};
use crate::server::{Server, dead_url, response};

/// `bottom` is copied, `middle` is made from it, and `top` from that.
pub fn stack() -> Lab {
    let lab = Lab::new();
    lab.toolchain(&["top"]);
    let recipe = format!("{COPY}output.link = {{ 'bin/link' = 'tool' }}\noutput.runtime = ['lib']");
    let files = [("lib/data", &*noise(1, 50_000)), ("bin/tool", "#!/bin/sh\n"), ("LICENSE", "Free"), ("empty", "")];
    lab.component("bottom", &recipe, &files);
    lab.write("recipes/middle.toml", script_recipe("cksum < ${root}/lib/data > middle") + "depends = ['bottom']\n");
    lab.write("recipes/top.toml", script_recipe("echo 1 | cat ${root}/middle - > top") + "depends = ['middle']\n");
    lab
}

/// A build in a cache that has nothing, not even the host tools.
pub fn pull(lab: &Lab, remote: &str) -> Built {
    lab.remove("empty");
    let mut command = lab.command(&["build", "--json", "--remote", remote, "--cache", "empty"]);
    // Should it build after all, it fails for want of the host tools.
    lab.write("no-mirror/gfxforge/gfxforge.toml", "mirrors.conda-forge = 'nowhere'");
    command.env("XDG_CONFIG_HOME", lab.path("no-mirror"));
    Built(Run::of(command).ok().json())
}

fn blob(lab: &Lab, descriptor: &Value) -> Vec<u8> {
    std::fs::read(lab.path(&format!("team/v1/blobs/{}", &descriptor["digest"].as_str().unwrap()[7..]))).unwrap()
}

fn pushes(report: &Value) -> Vec<&str> {
    report["components"].as_array().unwrap().iter().map(|entry| entry["outcome"].as_str().unwrap()).collect()
}

#[test]
fn an_empty_cache_pulls_all_and_fetches_no_source_and_no_tool() {
    let lab = stack();
    lab.append("recipes/top.toml", "[[check]]\nname = 'runs'\nrun = [['tool']]");
    let built = lab.build(&["--remote", "team"]);
    assert!(!lab.path("team").exists(), "nothing is pushed unless that is asked for");
    assert_eq!(pushes(&lab.run(&["cache", "push", "--remote", "team", "--json"]).ok().json()), ["pushed"; 3]);
    assert_eq!(pushes(&lab.build(&["--remote", "team", "--push"]).0["push"]), ["already-there"; 3]);

    lab.remove("archives");
    lab.run(&["build", "--remote", "team", "--cache", "empty", "--dry-run"]).prints(&["top     would pull"]);
    let pulled = pull(&lab, "team");
    assert_eq!((pulled.outcomes(), pulled.contents()), (vec!["pulled"; 3], built.contents()));
    assert_eq!((&pulled.0["digest"], &pulled.0["checked-elsewhere"]), (&built.0["digest"], &json!(true)));
    assert_eq!(built.0["checked-elsewhere"], false);
    assert!(!lab.path("empty/downloads").exists() && !lab.path("empty/v1/hosts").exists());

    lab.write("gfxforge.toml", "toolchain = 't'\nremote = 'team'");
    lab.run(&["cache", "pull", "--cache", "third", "--only", "middle"]).prints(&["middle  pulled"]);
    assert_eq!(lab.build(&["--cache", "third"]).outcomes(), ["cached", "cached", "pulled"]);
}

#[test]
fn each_entry_has_the_configuration_that_the_image_specification_asks_for() {
    let lab = stack();
    lab.append("recipes/top.toml", "[[check]]\nname = 'runs'\nrun = [['tool']]");
    drop(lab.build(&["--remote", "team", "--push"]));
    let tags = lab.files("team/v1/tags");
    assert_eq!(tags.len(), 4);
    for tag in tags {
        let manifest: Value = serde_json::from_slice(&std::fs::read(tag).unwrap()).unwrap();
        let config: Value = serde_json::from_slice(&blob(&lab, &manifest["config"])).unwrap();
        let contents = manifest["layers"].as_array().unwrap().iter().map(|layer| {
            let (bytes, is_packed) = (blob(&lab, layer), layer["mediaType"].as_str().unwrap().ends_with("+zstd"));
            format!("sha256:{}", sha256(&if is_packed { zstd::decode_all(&bytes[..]).unwrap() } else { bytes }))
        });
        assert_eq!(config["rootfs"], json!({"type": "layers", "diff_ids": Vec::from_iter(contents)}));
        assert_eq!([&config["os"], &config["architecture"]], ["linux", "amd64"]);
    }
}

#[test]
fn what_the_remote_lacks_is_built_and_an_unchanged_output_is_pulled_above_it() {
    let lab = stack();
    drop(lab.build(&["--remote", "team", "--push"]));
    lab.replace("recipes/middle.toml", "cksum", "true; cksum");
    lab.add_cache("other");
    assert_eq!(lab.build(&["--remote", "team", "--cache", "other"]).outcomes(), ["pulled", "built", "pulled"]);
}

#[test]
fn a_failure_does_not_keep_back_what_was_built_before_it() {
    let lab = stack();
    lab.replace("recipes/top.toml", "echo 1", "false; echo 1");
    drop(lab.run(&["build", "--remote", "team", "--push"]).exits(1));
    lab.run(&["cache", "pull", "--remote", "team", "--cache", "empty"])
        .prints(&["middle  pulled", "Still to be built: top"]);
}

#[test]
fn work_from_a_local_folder_or_a_reused_tree_stays_here() {
    let lab = stack();
    lab.write("checkout/bin/tool", "");
    lab.write("checkout/lib/data", "secret work");
    let report = lab.build(&["--remote", "team", "--push", "--source", "bottom=checkout"]).0["push"].clone();
    assert_eq!(pushes(&report), ["withheld"; 3]);
    assert_has(&report.to_string(), &["it was built from a local folder", "it depends on bottom"]);
    assert!(lab.files("team").is_empty());

    drop(lab.run(&["shell", "top", "--", "true"]).ok());
    lab.run(&["build", "--remote", "team", "--push", "--keep-trees"])
        .prints(&["Not pushed: top, because it was built in a reused tree"]);
    assert_eq!(lab.files("team/v1/tags").len(), 2);
}

#[test]
fn any_damaged_file_of_a_remote_gives_a_warning_and_a_local_build_which_a_push_mends_it_with() {
    let lab = stack();
    lab.toolchain(&["bottom"]);
    lab.archive_source("bottom", &[("lib/data", &noise(1, 50_000)), ("bin/tool", "")]);
    let built = lab.build(&["--remote", "team", "--push"]);
    let files = lab.files("team");
    assert_eq!(files.len(), 4, "a tag, a record, a tree and a pack");
    lab.tool(&["cp", "-a", "team", "whole"]);
    for file in files {
        for is_cut in [false, true] {
            let whole = std::fs::read(&file).unwrap();
            if is_cut || file.parent().unwrap().ends_with("tags") {
                std::fs::write(&file, &whole[..whole.len() / 2]).unwrap();
            } else {
                flip_a_byte(&file);
            }
            lab.remove("empty");
            let run = lab
                .run(&["build", "--json", "--remote", "team", "--cache", "empty", "--push"])
                .fails(0, &["warning: cannot take bottom"]);
            assert_eq!((Built(run.json()).outcomes(), Built(run.json()).contents()), (vec!["built"], built.contents()));
            lab.run(&["cache", "check", "--cache", "empty"]).prints(&["0 damaged"]);
            assert_eq!(pull(&lab, "team").outcomes(), ["pulled"]);
            lab.tool(&["cp", "-aT", "whole", "team"]);
        }
    }
}

/// Rewrites the record and the tree of the only entry, and gives every part its right checksum.
fn forge(lab: &Lab, change: impl Fn(&mut Value, &mut Value)) {
    let tag = lab.files("team/v1/tags").remove(0);
    let mut manifest: Value = serde_json::from_slice(&std::fs::read(&tag).unwrap()).unwrap();
    let mut listing: Value = serde_json::from_slice(&blob(lab, &manifest["config"])).unwrap();
    let mut tree: Value =
        serde_json::from_slice(&zstd::decode_all(&blob(lab, &manifest["layers"][0])[..]).unwrap()).unwrap();
    change(&mut listing, &mut tree);
    tree.as_object_mut().unwrap().sort_keys();
    listing["record"]["digest"] = json!(sha256(tree.to_string().as_bytes()));
    for (place, bytes) in [
        ("/config", listing.to_string().into_bytes()),
        ("/layers/0", zstd::encode_all(tree.to_string().as_bytes(), 0).unwrap()),
    ] {
        lab.write(&format!("team/v1/blobs/{}", sha256(&bytes)), &bytes);
        manifest.pointer_mut(place).unwrap()["digest"] = json!(format!("sha256:{}", sha256(&bytes)));
    }
    std::fs::write(tag, manifest.to_string()).unwrap();
}

#[test]
fn a_forged_entry_is_refused() {
    let lab = Lab::bare();
    lab.toolchain(&["bottom"]);
    lab.component("bottom", COPY, &[("file", "text")]);
    type Forgery = fn(&mut Value, &mut Value);
    let forgeries: [(Forgery, &str); 5] = [
        (|_, tree| tree["../outside"] = tree["file"].clone(), "leaves the root"),
        (|_, tree| *tree = json!({"a": {"node": {"link": "/tmp"}}, "a/b": tree["file"]}), "leaves the root"),
        (|_, tree| tree["file"]["node"]["file"]["size"] = json!(u64::MAX), "larger than any"),
        (|listing, _| listing["record"]["manifest"]["kind"] = json!("other"), "another key"),
        (|listing, _| listing["record"]["provenance"]["local"] = json!(true), "not a clean build"),
    ];
    for (forgery, complaint) in forgeries {
        ["team", "empty"].iter().for_each(|folder| lab.remove(folder));
        drop(lab.build(&["--remote", "team", "--push"]));
        forge(&lab, forgery);
        drop(lab.run(&["cache", "pull", "--remote", "team", "--cache", "empty"]).fails(3, &[complaint]));
        assert!(lab.files("empty/v1/files").is_empty());
    }
}

#[test]
fn a_newer_format_is_refused_and_left_as_it_is() {
    let lab = stack();
    drop(lab.build(&["--only", "bottom", "--remote", "team", "--push"]));
    let tag = format!("team/v1/tags/{}", lab.build(&["--only", "bottom"]).component("bottom")["key"].as_str().unwrap());
    lab.replace(&tag, "format\":\"1", "format\":\"2");
    let newer = lab.read(&tag);
    drop(
        lab.run(&["build", "--only", "bottom", "--remote", "team", "--cache", "empty", "--push"])
            .fails(3, &["warning", "has format 2"]),
    );
    assert_eq!(lab.read(&tag), newer);

    lab.write("later/v2/something", "");
    drop(
        lab.run(&["cache", "push", "--remote", "later"]).fails(3, &["has format 2, and this gfxforge reads format 1"]),
    );
    drop(lab.run(&["build", "--cache", "later"]).fails(2, &["has format 2, and this gfxforge reads format 1"]));
    assert_eq!(std::fs::read_dir(lab.path("later")).unwrap().count(), 1);
}

#[test]
fn an_unreachable_remote_gives_one_warning_and_fails_only_a_push() {
    let (lab, remote) = (stack(), format!("{}/team/cache", dead_url()));
    let run =
        lab.run(&["build", "--remote", &remote]).fails(0, &["warning: going on without the remote", "cannot connect"]);
    assert_eq!(run.stderr.matches("warning").count(), 1);
    drop(lab.run(&["build", "--remote", &remote, "--push"]).fails(3, &["cannot push bottom"]));

    let page = Server::start(|_| response("200 OK", "", b"<html>Sign in</html>"));
    lab.add_cache("other");
    drop(
        lab.run(&["build", "--remote", &format!("{}/a", page.url), "--cache", "other"])
            .fails(0, &["its manifest is damaged"]),
    );
    let requests = page.requests().len();
    drop(
        lab.run(&[
            "build",
            "--only",
            "bottom",
            "--remote",
            &format!("{}/a", page.url),
            "--cache",
            "empty",
            "--offline",
        ])
        .fails(0, &["--offline"]),
    );
    // With no `http://`, it speaks TLS, which this server cannot.
    lab.remove("empty");
    let closed = dead_url().replace("http://", "");
    drop(
        lab.run(&["build", "--only", "bottom", "--remote", &format!("{closed}/a"), "--cache", "empty"])
            .fails(0, &["is named with `http://`"]),
    );
    assert_eq!(page.requests().len(), requests);
}

#[test]
fn a_token_is_got_with_dockers_credentials_and_follows_no_redirect() {
    const BASIC: &str = "dXNlcjpodW50ZXIy";
    let lab = stack();
    let built = lab.build(&["--remote", "team", "--push"]);
    let (blobs, tags) = (lab.path("team/v1/blobs"), lab.path("team/v1/tags"));
    // A second hop on the same foreign host, and then a challenge of its own, tempt a client to send them after all.
    let storage = Server::start(move |request| match request.path.strip_prefix("/first") {
        Some(rest) => response("307 Moved", &format!("Location: {rest}\r\n"), b""),
        None => {
            response("200 OK", "WWW-Authenticate: Basic\r\n", &std::fs::read(blobs.join(&request.path[1..])).unwrap())
        }
    });
    let tokens = Server::start(|request| match &request.authorization {
        Some(given) if given.ends_with(BASIC) && request.path.contains("scope=repository%3Ateam%3Apull") => {
            response("200 OK", "", br#"{"token": "sesame"}"#)
        }
        _ => response("401 Unauthorized", "", b"hunter2 is wrong"),
    });
    let (challenge, storage_url) =
        (format!("WWW-Authenticate: Bearer realm=\"{}/token\",service=\"test\"\r\n", tokens.url), storage.url.clone());
    let registry = Server::start(move |request| {
        let name = request.path.rsplit(['/', ':']).next().unwrap();
        match std::fs::read(tags.join(name)) {
            _ if request.authorization.as_deref() != Some("Bearer sesame") => {
                response("401 Unauthorized", &challenge, b"")
            }
            _ if request.path.contains("/blobs/") => {
                response("307 Moved", &format!("Location: {storage_url}/first/{name}\r\n"), b"")
            }
            Ok(manifest) => response("200 OK", "", &manifest),
            Err(_) => response("404 Not Found", "", b""),
        }
    });
    let remote = format!("{}/team", registry.url);
    let refused =
        lab.run(&["cache", "pull", "--remote", &remote, "--cache", "empty"]).fails(3, &["401", "docker login"]);
    lab.write("docker/config.json", json!({"auths": {&registry.url[7..]: {"auth": BASIC}}}).to_string());
    let run = lab.run(&["build", "--json", "--remote", &remote, "--cache", "empty"]).ok();
    assert_eq!((Built(run.json()).outcomes(), Built(run.json()).contents()), (vec!["pulled"; 3], built.contents()));
    assert!(storage.requests().len() > 6 && storage.requests().iter().all(|request| request.authorization.is_none()));

    let inline =
        lab.run(&["build", "--remote", &remote.replace("://", "://user:hunter2@")]).fails(2, &["docker login"]);
    for text in [refused.stderr, run.stdout, run.stderr, inline.stderr] {
        assert!(["hunter2", BASIC, "sesame"].iter().all(|secret| !text.contains(secret)), "{text}");
    }
}

#[test]
fn mistakes_in_naming_a_remote() {
    let lab = stack();
    for (arguments, complaint) in [
        (&["build", "--push"][..], "no remote was chosen"),
        (&["cache", "pull", "--remote", ""], "no remote was chosen"),
        (&["build", "--launcher", "srun"], "jobs meet in the shared cache"),
        (&["build", "--remote", "team", "--launcher", "srun '"], "open quote"),
        (&["build", "--remote", "localhost:5000"], "needs a repository"),
        (&["build", "--remote", "localhost:5000/a:latest"], "with no tag"),
        (&["build", "--remote", "localhost:5000/Team"], "lower case"),
    ] {
        drop(lab.run(&[arguments, &["--offline"]].concat()).fails(2, &[complaint]));
    }
}

#[test]
fn a_folder_that_is_not_there_does_not_pass_for_an_empty_remote() {
    let lab = stack();
    drop(lab.run(&["cache", "pull", "--remote", "taem"]).fails(3, &["there is no such folder"]));
    assert!(!lab.run(&["build", "--remote", "team", "--push", "--only", "bottom"]).ok().stderr.contains("warning"));
    drop(lab.run(&["build", "--remote", "taem"]).fails(0, &["going on without the remote", "there is no such folder"]));
}
