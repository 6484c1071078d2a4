//! Feeds, on servers that follow the publishers' formats, and bisection over them.

use std::collections::BTreeMap;

use serde_json::json;

use crate::bisect_commits::assert_found;
use crate::lab::{COPY, Lab, Run, archive, assert_has, sha256};
use crate::server::{Server, dead_url, response};

fn nightly(script: &str, manifest: &str) -> Vec<u8> {
    archive("./", &[("bin/tool", &format!("#!/bin/sh\n{script}")), ("share/therock/therock_manifest.json", manifest)])
}

fn name(family: &str, version: &str) -> String {
    format!("therock-dist-linux-{family}-{version}.tar.gz")
}

/// TheRock's three homes. `files` are by path: under `/s3/` for the bucket, and under `/current/` for the index page.
fn therock(lab: &Lab, files: BTreeMap<String, Vec<u8>>) -> Server {
    let server = Server::start(move |request| {
        let url = url::Url::parse(&format!("http://host{}", request.path)).unwrap();
        let query: BTreeMap<_, _> = url.query_pairs().into_owned().collect();
        let under = |prefix: &str| Vec::from_iter(files.keys().filter(|path| path.starts_with(prefix)));
        let body = match url.path() {
            _ if request.number == 1 => return response("503 Slow Down", "Retry-After: 0\r\n", b""),
            "/s3/" => {
                let mut keys = under(&format!("/s3/{}", query["prefix"]));
                keys.retain(|key| {
                    query.get("continuation-token").is_none_or(|token| key.as_str() > token.trim_start_matches("+="))
                });
                let object = |key: &&String| {
                    format!(
                        "<Contents><Key>{}</Key><ETag>&quot;x&quot;</ETag><Size>2600000000</Size></Contents>",
                        &key[4..]
                    )
                };
                let more = keys
                    .get(3)
                    .map_or(String::new(), |_| format!("<NextContinuationToken>+={}</NextContinuationToken>", keys[2]));
                let objects: String = keys.iter().take(3).map(object).collect();
                format!("<?xml version=\"1.0\"?>\n<ListBucketResult xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">{more}<IsTruncated>{}</IsTruncated>{objects}</ListBucketResult>", !more.is_empty()).into_bytes()
            }
            "/current/" => {
                let listed =
                    Vec::from_iter(under("/current/").iter().map(|path| json!({"name": path[9..], "mtime": 1.5e9})));
                format!("<html><script>\n    const files = {};\n    render(files);</script></html>", json!(listed))
                    .into_bytes()
            }
            path => match files.get(path).filter(|bytes| !bytes.is_empty()) {
                Some(bytes) => bytes.clone(),
                None => return response("404 Not Found", "", b""),
            },
        };
        response("200 OK", "", &body)
    });
    let mirrors = "'https://therock-nightly-tarball.s3.amazonaws.com/' = 'URL/s3/'\n'https://nightly.repo.amd.com/rocm/core/tarball/' = 'URL/current/'";
    lab.write(
        "gfxforge.toml",
        format!("arch = 'gfx1102'\n[mirrors]\n'https://' = '{}/'\n{}", dead_url(), mirrors.replace("URL", &server.url)),
    );
    server
}

/// Nightlies across both moves and a rename of the family, with missing days. The tool fails from `first_bad` on.
fn history(first_bad: &str) -> BTreeMap<String, Vec<u8>> {
    let entries = [
        ("/s3/", "gfx110X-dgpu", "7.9.0rc20251001"),
        ("/s3/", "gfx110X-dgpu", "7.9.0rc20251002"),
        ("/s3/", "gfx110X-all", "7.10.0a20251023"),
        ("/s3/", "gfx110X-all", "7.13.0a20260501"),
        ("/s3/v4/tarball/", "gfx110X-all", "7.13.0a20260501"),
        ("/s3/v4/tarball/", "multiarch", "7.15.0a20260701"),
        ("/s3/v4/tarball/", "gfx110X-all", "10.1.0a20260810"),
        ("/current/", "gfx110X-all", "10.1.0a20260827"),
        ("/current/", "gfx110X-all", "10.1.0a20260828"),
    ];
    let mut files = BTreeMap::new();
    for (folder, family, version) in entries {
        let script = format!("echo {folder} {version}; exit {}", u8::from(version[version.len() - 8..] >= *first_bad));
        files.insert(format!("{folder}{}", name(family, version)), nightly(&script, "{}"));
        for noise in [
            name("gfx94X-dcgpu", version),
            name(&format!("{family}-tests"), version),
            name(family, &format!("{version}+bkc.20260901")),
            name(family, version).replace("linux", "windows"),
        ] {
            files.insert(format!("{folder}{noise}"), b"not for us".to_vec());
        }
    }
    files
}

fn entries(lab: &Lab, feed: &str, options: &[&str]) -> Vec<String> {
    let listed = lab.run(&[&["list", "--json", "--feed", feed], options].concat()).ok().json();
    listed["entries"].as_array().unwrap().iter().map(|entry| entry["name"].as_str().unwrap().to_owned()).collect()
}

fn bisect(lab: &Lab, feed: &str, good: &str, bad: &str, options: &[&str]) -> Run {
    lab.run(&[&["bisect", "--json", "--feed", feed, "--good", good, "--bad", bad], options, &["--", "tool"]].concat())
}

#[test]
fn therocks_listings_merge_into_one_series_for_the_family() {
    let lab = Lab::bare();
    let server = therock(&lab, history("20990101"));
    let short = |name: &String| name.replace("therock-dist-linux-", "").replace(".tar.gz", "");
    let expected = [
        "gfx110X-dgpu-7.9.0rc20251001",
        "gfx110X-dgpu-7.9.0rc20251002",
        "gfx110X-all-7.10.0a20251023",
        "per-family/gfx110X-all-7.13.0a20260501",
        "multi-arch/gfx110X-all-7.13.0a20260501",
        "multiarch-7.15.0a20260701",
        "gfx110X-all-10.1.0a20260810",
        "gfx110X-all-10.1.0a20260827",
        "gfx110X-all-10.1.0a20260828",
    ];
    assert_eq!(Vec::from_iter(entries(&lab, "therock", &[]).iter().map(short)), expected);
    let requests = server.requests().len();
    assert_eq!(entries(&lab, "therock", &["--arch", "gfx1201", "--offline"]), [name("multiarch", "7.15.0a20260701")]);
    assert_eq!(server.requests().len(), requests);

    let run = |entry: &str| lab.run(&["run", "--toolchain", &format!("therock@{entry}"), "--", "tool"]);
    run("2026-08-27").prints(&["/current/ 10.1.0a20260827"]);
    run("7.10.0a20251023").prints(&["/s3/ 7.10.0a20251023"]);
    assert_has(&run("2026-08-26").ok().stderr, &["no entry on 2026-08-26; using its neighbour", "20260810"]);
    drop(run("2026-05-01").fails(2, &["could mean 2 entries", "per-family/therock", "multi-arch/therock"]));
    run(&format!("per-family/{}", name("gfx110X-all", "7.13.0a20260501"))).prints(&["/s3/ 7.13"]);
    drop(run("05/01/2026").fails(2, &["is not a day"]));
    assert_eq!(
        lab.run(&["probe", "--json", "--toolchain", "therock@latest"]).ok().json()["facts"]["llvm.headers"],
        "no"
    );
}

#[test]
fn a_bisection_crosses_the_moves_and_downloads_ahead() {
    let lab = Lab::bare();
    let server = therock(&lab, history("20260701"));
    let estimate = bisect(&lab, "therock", "2025-09-15", "latest", &["--dry-run"]).ok().json();
    assert_eq!((&estimate["candidates"], &estimate["steps"]), (&json!(8), &json!(5)));
    assert!(estimate["bytes"].as_u64().unwrap() > 6_000_000_000 && !lab.path("cache/downloads").exists());

    let before = format!("multi-arch/{}", name("gfx110X-all", "7.13.0a20260501"));
    let json = assert_found(
        bisect(&lab, "therock", "2025-09-15", "latest", &[]),
        &before,
        &name("multiarch", "7.15.0a20260701"),
    );
    assert_has(&json["notes"].to_string(), &["no entry on 60 of the days"]);
    let downloaded = std::collections::BTreeSet::from_iter(
        server.requests().into_iter().map(|request| request.path).filter(|path| path.ends_with(".gz")),
    );
    assert!(downloaded.len() > json["steps"].as_u64().unwrap() as usize, "{downloaded:?}");
}

#[test]
fn an_entry_that_has_been_removed_is_untestable() {
    let (lab, mut files, gone) = (Lab::bare(), history("20260701"), name("multiarch", "7.15.0a20260701"));
    files.insert(format!("/s3/v4/tarball/{gone}"), Vec::new());
    therock(&lab, files);
    assert_eq!(bisect(&lab, "therock", "2025-10-01", "2026-08-28", &[]).exits(4).json()["untested"], json!([gone]));
}

#[test]
fn from_two_nightlies_it_offers_to_go_on_into_commits_and_does() {
    let lab = Lab::bare();
    let scripts = ["exit 0", "exit 0 # 2", "exit 1", "exit 1 # 4"];
    let commits = scripts.map(|script| {
        lab.write("llvm/bin/tool", format!("#!/bin/sh\n{script}"));
        std::fs::set_permissions(lab.path("llvm/bin/tool"), std::os::unix::fs::PermissionsExt::from_mode(0o755))
            .unwrap();
        lab.commit("llvm", &[])
    });
    let manifest = |index: usize| json!({"the_rock_commit": null, "submodules": [{"submodule_name": "llvm-project", "submodule_url": lab.git_url("llvm"), "pin_sha": commits[index], "patches": []}]});
    let names = ["10.1.0a20260827", "10.1.0a20260828"].map(|version| name("gfx110X-all", version));
    therock(
        &lab,
        [0, 3]
            .iter()
            .zip(&names)
            .map(|(&index, name)| (format!("/current/{name}"), nightly(scripts[index], &manifest(index).to_string())))
            .collect(),
    );
    lab.write(
        "toolchains/amd-staging.toml",
        format!(
            "components = ['compiler']\n[source.compiler]\ngit = '{}'\ncommit = '{}'",
            lab.git_url("llvm"),
            commits[0]
        ),
    );
    lab.write("recipes/compiler.toml", format!("{COPY}use.path = ['bin']"));

    let offer =
        assert_found(bisect(&lab, "therock", "2026-08-27", "2026-08-28", &[]), &names[0], &names[1])["offer"].clone();
    assert_eq!(offer["estimate"]["sources"], json!(["llvm-project"]));
    let mut words = shlex::split(offer["command"].as_str().unwrap()).unwrap();
    words[0] = "--json".into();
    assert_found(lab.run(&Vec::from_iter(words.iter().map(String::as_str))), &commits[1], &commits[2]);
    let direct = assert_found(
        bisect(&lab, "therock", "2026-08-27", "2026-08-28", &["--into-commits"]),
        &commits[1],
        &commits[2],
    );
    assert_eq!(direct["nightlies"]["after"], names[1]);
}

#[test]
fn githubs_releases_are_read_page_by_page_within_the_rate_limit() {
    let mut lab = Lab::bare();
    lab.env.insert("GITHUB_TOKEN".into(), "secret".into());
    let tags = [
        "nightly-2026-07-24",
        "nightly-2026-07-23-0abc123",
        "v6.2.0",
        "nightly-2026-07-20",
        "nightly-2026-07-19",
        "sycl-nightly/20230518",
    ];
    let server = Server::start(move |request| {
        let release = |tag: &&str| {
            let asset = if tag.starts_with("sycl") {
                "dpcpp-compiler.tar.gz"
            } else if tag.ends_with("19") {
                "sycl_windows.tar.gz"
            } else {
                "sycl_linux.tar.gz"
            };
            let digest = tag.ends_with("20").then(|| format!("sha256:{}", sha256(b"another file")));
            json!({"tag_name": tag, "assets": [{"name": asset, "size": 424, "digest": digest, "browser_download_url": format!("https://github.com/intel/llvm/releases/download/{tag}/{asset}")}]})
        };
        let page = |tags: &[&str], headers: &str| {
            response("200 OK", headers, json!(Vec::from_iter(tags.iter().map(release))).to_string().as_bytes())
        };
        match request.path.as_str() {
            _ if request.authorization.is_some() => response("400 Bad Request", "", b""),
            _ if request.number == 1 => {
                response("403 Forbidden", "x-ratelimit-remaining: 0\r\nx-ratelimit-reset: 1\r\n", b"")
            }
            path if path.ends_with("&page=3") => response("422 Unprocessable Entity", "", b""),
            path if path.ends_with("&page=2") => {
                page(&tags[3..], "Link: <https://api.github.com/more?a&page=3>; rel=\"next\"\r\n")
            }
            path if path.contains('?') => page(
                &tags[..3],
                "Link: <https://api.github.com/repositories/1/releases?per_page=100&page=2>; rel=\"next\", <https://api.github.com/x>; rel=\"last\"\r\n",
            ),
            _ => {
                response("200 OK", "", &archive("dpcpp_compiler/", &[("bin/tool", "#!/bin/sh\necho from the archive")]))
            }
        }
    });
    lab.append("gfxforge.toml", &format!("mirrors.'https://' = '{}/'", server.url));
    assert_eq!(entries(&lab, "dpcpp", &[]), [tags[5], tags[3], tags[0]]);
    lab.run(&["run", "--toolchain", "dpcpp@2023-05-18", "--", "tool"]).prints(&["from the archive"]);
    drop(lab.run(&["run", "--toolchain", "dpcpp@2026-07-20", "--", "tool"]).fails(3, &["wrong checksum"]));

    let (lab, spent) = (
        Lab::bare(),
        Server::start(|_| {
            response("403 Forbidden", "x-ratelimit-remaining: 0\r\nx-ratelimit-reset: 4000000000\r\n", b"")
        }),
    );
    lab.append("gfxforge.toml", &format!("mirrors.'https://' = '{}/'", spent.url));
    drop(lab.run(&["list", "--feed", "dpcpp"]).fails(3, &["rate limit", "GITHUB_TOKEN"]));
}

#[test]
fn an_archive_is_held_to_the_hash_of_its_first_download() {
    let lab = Lab::bare();
    lab.write("feed/rocm-2026-01-01.tar.gz", nightly("echo first", ""));
    let run =
        |options: &[&str]| lab.run(&[&["run", "--toolchain", "feed@2026-01-01"], options, &["--", "tool"]].concat());
    run(&[]).prints(&["first"]);
    lab.write("feed/rocm-2026-01-01.tar.gz", nightly("echo replaced", ""));
    drop(run(&[]).fails(3, &["wrong checksum", "v1/feeds/pins/rocm-2026-01-01"]));
    std::fs::remove_dir_all(lab.path("cache/v1/feeds/pins")).unwrap();
    run(&[]).prints(&["replaced"]);
}

/// A nightly compiler hit an assertion, another failed differently, and later it compiled again.
#[test]
fn a_folder_of_installs_gives_the_fix_and_builds_without_assertions_prove_nothing() {
    let lab = Lab::bare();
    let asserts = "echo \"clang: Instructions.cpp:$$: void llvm::f(): Assertion \\`isValid() && \\\"Invalid GEP\\\"' failed.\"; exit 134";
    let days = [
        (asserts, "ON"),
        ("echo 'x.cpp:1:1: error: unknown type'; exit 1", "ON"),
        ("exit 0", "OFF"),
        (asserts, "ON"),
        ("exit 0", "OFF"),
        ("exit 0", "ON"),
        ("exit 0", "ON"),
    ];
    for (day, (script, assertions)) in days.iter().enumerate() {
        for (program, text) in [("tool", (*script).to_owned()), ("llvm-config", format!("echo {assertions}"))] {
            let file = format!("installs/build-2026010{}/bin/{program}", day + 1);
            lab.write(&file, format!("#!/bin/sh\n{text}"));
            std::fs::set_permissions(lab.path(&file), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        }
    }
    let json = bisect(&lab, "installs", "2026-01-07", "2026-01-01", &[]).exits(4).json();
    assert_eq!(
        ["change", "before", "after", "untested"].map(|field| json[field].clone()),
        [json!("fixed"), json!("build-20260104"), json!("build-20260106"), json!(["build-20260105"])]
    );
    drop(bisect(&lab, "installs", "2026-01-05", "2026-01-01", &[]).fails(2, &["has no assertions"]));
    assert!(!lab.path("cache/roots").exists(), "an install is used where it is");

    lab.write("empty/notes.txt", "");
    drop(bisect(&lab, "empty", "2026-01-01", "2026-01-02", &[]).fails(2, &["is empty"]));
    drop(bisect(&lab, "therok", "2026-01-01", "2026-01-02", &[]).fails(2, &["did you mean `therock`?"]));
}

#[test]
fn a_conda_series_has_an_entry_for_each_version() {
    let (lab, mut records) = (Lab::bare(), serde_json::Map::new());
    for version in ["9.0.1", "10.0.0", "10.1.2"] {
        let (file, package) = (format!("tool-{version}-0.tar.bz2"), crate::download::conda_package("tool", version));
        records.insert(file.clone(), json!({"name": "tool", "version": version, "build": "0", "build_number": 0, "subdir": "linux-64", "depends": [], "sha256": sha256(&package)}));
        lab.write(&format!("channel/linux-64/{file}"), package);
    }
    lab.conda_channel(json!(records));
    lab.write(
        "toolchains/feeds/tools.toml",
        "[[listing]]\nname = 'c'\nconda = { package = 'tool', specs = ['tool ==${version}'] }",
    );
    assert_eq!(entries(&lab, "tools", &[]), ["9.0.1", "10.0.0", "10.1.2"]);
    assert_eq!(lab.build(&["--toolchain", "tools@9"]).files(), ["lib/a.pc"]);
    assert!(lab.build(&["--toolchain", "tools@9.0.1", "--offline"]).built().is_empty());
    drop(lab.run(&["build", "--toolchain", "tools@10"]).fails(2, &["could mean 2 entries"]));
}

#[test]
fn equal_files_are_stored_once_and_the_budget_forgets_the_oldest() {
    let lab = Lab::bare();
    let mut random = fastrand::Rng::with_seed(9);
    let mut noise = |size: usize| String::from_iter((0..size).map(|_| random.alphanumeric()));
    let shared = noise(400_000);
    for day in 1..=4 {
        lab.write(
            &format!("feed/2026-01-0{day}.tgz"),
            archive("./", &[("lib/shared", &shared), ("bin/own", &noise(100_000))]),
        );
    }
    let build =
        |day: u8, options: &[&str]| lab.build(&[&["--toolchain", &format!("feed@2026-01-0{day}")], options].concat());
    let size =
        |field: &str| lab.run(&["cache", "size", "--json"]).ok().json().pointer(field).unwrap().as_u64().unwrap();
    let roots = [1, 2, 3].map(|day| build(day, &[]).path(""));
    assert!((700_000..710_000).contains(&size("/sizes/store")));
    assert_eq!(size("/sizes/downloads"), 0);

    std::fs::write(roots[0].join("mine"), "The user's own file").unwrap();
    let before = size("/budgeted");
    lab.run(&["cache", "gc", "--budget", "1MB", "--dry-run"]).prints(&["Would remove"]);
    assert_eq!(size("/budgeted"), before);
    std::thread::sleep(std::time::Duration::from_millis(100));
    assert_eq!(build(4, &["--budget", "2MB"]).read("lib/shared"), shared);
    assert!(size("/budgeted") <= 2_000_000 && roots[0].join("mine").exists() && !roots[1].exists());
    assert_eq!(build(2, &[]).read("lib/shared"), shared);
}

#[test]
fn a_folder_is_ordered_by_version_and_narrowed_to_the_family() {
    let lab = Lab::bare();
    let files = [
        ("gfx110X-all", "6.4.0"),
        ("gfx110X-dgpu", "7.0.5"),
        ("gfx110X-all", "7.10.0"),
        ("gfx90a", "7.1.0"),
        ("gfx1151", "7.1.0"),
    ];
    files.iter().for_each(|(family, version)| lab.write(&format!("feed/{}", name(family, version)), ""));
    assert_eq!(
        entries(&lab, "feed", &["--arch", "gfx1102"]),
        files[..3].iter().map(|(family, version)| name(family, version)).collect::<Vec<_>>()
    );
    assert_eq!(entries(&lab, "feed", &["--arch", "gfx90a"]), [name("gfx90a", "7.1.0")]);
}

#[test]
fn a_damaged_archive_is_untestable_and_a_worded_error_is_not_a_silent_failure() {
    let lab = Lab::bare();
    let scripts = [
        "exit 0",
        "echo 'a.c:1:1: error: unknown type'; exit 1",
        "exit 0 # 3",
        "exit 0 # 4",
        "echo 'expected 4, got 5'; exit 1",
    ];
    let file = |day: usize| format!("2026-01-0{day}.tgz");
    scripts.iter().zip(1..).for_each(|(script, day)| lab.write(&format!("feed/{}", file(day)), nightly(script, "")));
    [3, 4]
        .iter()
        .for_each(|&day| lab.write(&format!("feed/{}", file(day)), &nightly(scripts[day - 1], "")[..60 + day]));
    assert_eq!(
        bisect(&lab, "feed", "2026-01-01", "latest", &[]).exits(4).json()["untested"],
        json!([2, 3, 4].map(file))
    );
    lab.write(&format!("feed/{}", file(4)), nightly(scripts[3], ""));
    assert_found(bisect(&lab, "feed", "2026-01-01", "latest", &[]), &file(4), &file(5));
}

#[test]
fn a_release_candidate_comes_before_its_release() {
    let (lab, names) = (Lab::bare(), ["rocm-1.9", "rocm-2.0-beta", "rocm-2.0-rc1", "rocm-2.0", "rocm-2.1rc1"]);
    names.iter().for_each(|name| lab.write(&format!("feed/{name}/bin/tool"), ""));
    assert_eq!(entries(&lab, "feed", &[]), names);
    assert_eq!(
        lab.run(&["env", "--json", "--toolchain", "feed@2.0"]).ok().json()["prefix"],
        json!(lab.path("feed/rocm-2.0"))
    );
}
