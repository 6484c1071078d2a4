//! Archives, names and revisions that are built to do harm.

use std::io::Write;

use tar::{EntryType, Header};

use crate::lab::{COPY, Lab, sha256};

fn lab_with(archive: &[u8]) -> Lab {
    let lab = Lab::bare();
    lab.toolchain(&["a"]);
    lab.write("recipes/a.toml", COPY);
    lab.write("a.tar", archive);
    let url = url::Url::from_file_path(lab.path("a.tar")).unwrap();
    lab.append("toolchains/t.toml", &format!("[source.a]\nurl = '{url}'\nsha256 = '{}'", sha256(archive)));
    lab
}

fn header(name: &str, kind: EntryType, size: u64, target: &str) -> Vec<u8> {
    let mut header = Header::new_gnu();
    header.set_path(name).unwrap();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0o644);
    header.set_link_name_literal(target).unwrap();
    header.set_cksum();
    header.as_bytes().to_vec()
}

#[test]
fn archives_that_escape_through_a_chain_of_links_or_expand_without_end_are_refused() {
    let link = |name: &str, target: &str| header(name, EntryType::Symlink, 0, target);
    let compressed = |start: Vec<u8>, zeros: usize| {
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
        encoder.write_all(&[start, vec![0; zeros]].concat()).unwrap();
        encoder.finish().unwrap()
    };
    let many_large_files = compressed(header("top/skipped/a", EntryType::Regular, 16 << 20, ""), 16 << 20).repeat(1000);
    for (archive, code, complaint) in [
        ([link("top/here", "."), link("top/up", "here/..")].concat(), 2, "its link `up` leads outside"),
        (
            [link("top/folder", "other"), header("top/folder/file", EntryType::Regular, 0, "")].concat(),
            1,
            "to be a folder",
        ),
        (header("top/null", EntryType::Char, 0, ""), 2, "a device or a pipe"),
        (header("top/pipe", EntryType::Fifo, 0, ""), 2, "a device or a pipe"),
        (header("top/hard", EntryType::Link, 0, "/etc/passwd"), 2, "lies outside"),
        (compressed(header("top/huge", EntryType::Regular, 1 << 40, ""), 1 << 20), 2, "expands past the limit"),
        (many_large_files, 2, "expands past the limit"),
        (compressed(header("top/name", EntryType::GNULongName, 1 << 40, ""), 8 << 20), 3, "past the limit of 4 MiB"),
    ] {
        let lab = lab_with(&archive);
        lab.append("recipes/a.toml", "skip = ['skipped']");
        drop(lab.run(&["build"]).fails(code, &[complaint]));
        assert!(!lab.path("cache/roots").exists());
    }
}

#[test]
fn no_revision_url_or_name_becomes_an_option_or_a_shell_word() {
    let lab = Lab::bare();
    let commit = lab.commit("repository", &[("file", "")]);
    lab.write("recipes/a.toml", COPY);
    let pin = |url: &str| {
        lab.toolchain(&["a"]);
        lab.append("toolchains/t.toml", &format!("[source.a]\ngit = '{url}'\ncommit = '{commit}'"));
    };
    let touch = format!("touch {}/harmed", env!("CARGO_TARGET_TMPDIR"));
    let hostile = [
        format!("--upload-pack={touch}"),
        format!("$({touch})"),
        format!("`{touch}`;{touch}"),
        "-h".into(),
        "--output=harmed".into(),
        "../../harmed".into(),
    ];
    for word in &hostile {
        pin(&lab.git_url("repository"));
        for arguments in [
            &["build", &format!("--source=a@{word}")][..],
            &["update", &format!("a@{word}")],
            &["bisect", "--in", "a", &format!("--good={word}"), "--bad=main", "--build-fails"],
            &["build", &format!("--toolchain={word}")],
            &["build", &format!("--arch={word}")],
            &["build", &format!("--host={word}")],
            &["image", "--output=a.tar", &format!("--profile={word}")],
        ] {
            let run = lab.run(&[arguments, &["--offline"]].concat());
            assert!(matches!(run.code, Some(2 | 3)), "{arguments:?}: {}", run.stderr);
        }
    }
    for url in hostile.iter().cloned().chain([format!("ext::sh -c {}", touch.replace(' ', "% "))]) {
        pin(&url);
        lab.remove("cache");
        drop(lab.run(&["build"]).exits(3));
    }
    let is_harm = |file: &std::path::PathBuf| file.ends_with("harmed");
    assert!(!lab.files("").iter().any(is_harm) && !std::path::Path::new(&touch[6..]).exists());
}

#[test]
fn the_journal_of_a_newer_gfxforge_is_refused_and_left_as_it_is() {
    let lab = Lab::bare();
    let commits = crate::launcher::history(&lab);
    let bisect = [
        "bisect",
        "--in",
        "tool",
        "--good",
        &commits[0],
        "--bad",
        &commits[15],
        "--",
        "sh",
        "-c",
        "tool || exit 1; kill -9 $PPID",
    ];
    assert_eq!(lab.run(&bisect).code, None);
    let journal = lab.files("cache/v1/bisections").remove(0);
    let newer = std::fs::read_to_string(&journal).unwrap().replace("\"format\":1", "\"format\":2");
    std::fs::write(&journal, &newer).unwrap();
    drop(lab.run(&bisect).fails(2, &["has format 2, and this gfxforge reads format 1"]));
    assert_eq!(std::fs::read_to_string(&journal).unwrap(), newer);

    std::fs::write(&journal, newer.replace("\"format\":2,", "")).unwrap();
    crate::lab::assert_has(&lab.run(&bisect).stderr, &["resuming"]);
}

#[test]
fn an_xz_file_of_several_padded_streams_is_read_whole_and_a_cut_one_is_not_read() {
    let stream = |name: &str| {
        let entry = [header(name, EntryType::Regular, 512, ""), vec![b'x'; 512]].concat();
        liblzma::encode_all(&entry[..], 1).unwrap()
    };
    let whole = [stream("top/a"), vec![0; 8], stream("top/b")].concat();
    assert_eq!(lab_with(&whole).build(&[]).files(), ["a", "b"]);
    drop(lab_with(&whole[..whole.len() - 40]).run(&["build"]).exits(3));
}
