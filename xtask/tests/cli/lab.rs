//! A temporary workspace with a cache of its own, and the binary run in it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::Value;
use sha2::{Digest, Sha256};

/// A cache with the host tools, which all tests share and only the first run downloads.
static SHARED_CACHE: LazyLock<PathBuf> = LazyLock::new(|| {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("host-tools");
    let lab = Lab::bare();
    lab.write("recipes/nothing.toml", "kind = 'commands'\nsource = ''");
    lab.write("toolchains/t.toml", "components = ['nothing']");
    let mut command = lab.command(&["shell", "nothing", "--cache", cache.to_str().unwrap(), "--", "true"]);
    // This one run needs the user's own mirrors.
    command.env_remove("XDG_CONFIG_HOME");
    drop(Run::of(command).ok());
    cache
});

pub struct Lab {
    folder: tempfile::TempDir,
    pub env: BTreeMap<String, String>,
}

impl Lab {
    /// A lab with the host tools in its cache, and `t` as its default toolchain.
    pub fn new() -> Self {
        let lab = Self::bare();
        lab.add_cache("cache");
        lab
    }

    /// Makes `folder` a cache that holds the host tools and nothing else.
    pub fn add_cache(&self, folder: &str) {
        let cache = self.path(folder);
        self.remove(folder);
        std::fs::create_dir_all(cache.join("v1")).unwrap();
        std::fs::create_dir_all(cache.join("downloads")).unwrap();
        std::os::unix::fs::symlink(SHARED_CACHE.join("v1/hosts"), cache.join("v1/hosts")).unwrap();
        for package in std::fs::read_dir(SHARED_CACHE.join("downloads")).unwrap().flatten() {
            std::fs::hard_link(package.path(), cache.join("downloads").join(package.file_name())).unwrap();
        }
    }

    pub fn remove(&self, folder: &str) {
        if self.path(folder).exists() {
            std::fs::remove_dir_all(self.path(folder)).unwrap();
        }
    }

    /// Every file under `folder`, in order.
    pub fn files(&self, folder: &str) -> Vec<PathBuf> {
        let entries = walkdir::WalkDir::new(self.path(folder)).sort_by_file_name().into_iter().flatten();
        entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect()
    }

    /// Another program, which must succeed, run in the lab.
    #[track_caller]
    pub fn tool(&self, words: &[&str]) -> String {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(self.path("")).envs(&self.env);
        Run::of(command).ok().stdout
    }

    /// A lab with no cache at all.
    pub fn bare() -> Self {
        let folder = tempfile::Builder::new().prefix("lab é ").tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let lab = Self { folder, env: BTreeMap::new() };
        lab.write("gfxforge.toml", "toolchain = 't'\n");
        lab
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.folder.path().join(path)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        std::fs::write(self.path(path), content).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn append(&self, path: &str, text: &str) {
        self.write(path, std::fs::read_to_string(self.path(path)).unwrap_or_default() + text + "\n");
    }

    /// Makes `channel/` the conda-forge mirror. `packages` maps file names to their records.
    pub fn conda_channel(&self, packages: Value) {
        self.write("channel/linux-64/repodata.json", serde_json::json!({"packages": packages}).to_string());
        self.write("channel/noarch/repodata.json", r#"{"packages": {}}"#);
        let mirror = url::Url::from_file_path(self.path("channel")).unwrap();
        self.append("gfxforge.toml", &format!("mirrors.conda-forge = '{mirror}'"));
    }

    pub fn replace(&self, path: &str, old: &str, new: &str) {
        assert!(self.read(path).contains(old), "{path} lacks {old}");
        self.write(path, self.read(path).replace(old, new));
    }

    /// Writes the toolchain `t`. Sources are added to it afterwards.
    pub fn toolchain(&self, components: &[&str]) {
        self.write("toolchains/t.toml", format!("description = 'A test'\ncomponents = {components:?}\n"));
    }

    /// Adds a component whose source is a pinned archive of `files`.
    pub fn component(&self, name: &str, recipe: &str, files: &[(&str, &str)]) {
        self.write(&format!("recipes/{name}.toml"), recipe);
        self.archive_source(name, files);
    }

    pub fn archive_source(&self, name: &str, files: &[(&str, &str)]) {
        let (archive, file) = (archive("top/", files), format!("archives/{name}.tar.gz"));
        self.write(&file, &archive);
        let url = url::Url::from_file_path(self.path(&file)).unwrap();
        self.append(
            "toolchains/t.toml",
            &format!("[source.{name}]\nversion = '1.2.3'\nurl = '{url}'\nsha256 = '{}'", sha256(&archive)),
        );
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gfxforge"));
        command.args(arguments).current_dir(self.path("")).stdin(Stdio::null()).env_remove("GFXFORGE_CACHE");
        command.env("XDG_CONFIG_HOME", self.path("config")).env("GFXFORGE_TOPOLOGY", self.path("topology"));
        command
            .env_remove("GFXFORGE_REMOTE")
            .env_remove("DOCKER_AUTH_CONFIG")
            .env("DOCKER_CONFIG", self.path("docker"))
            .env("REGISTRY_AUTH_FILE", self.path("podman.json"));
        command.env("no_proxy", format!("127.0.0.1,{}", std::env::var("no_proxy").unwrap_or_default())).envs(&self.env);
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Run {
        Run::of(self.command(arguments))
    }

    /// A successful `build --json`.
    pub fn build(&self, options: &[&str]) -> Built {
        Built(self.run(&[&["build", "--json"], options].concat()).ok().json())
    }

    pub fn git(&self, repository: &str, arguments: &[&str]) -> String {
        let mut command = Command::new("git");
        command.current_dir(self.path(repository)).env("GIT_CONFIG_GLOBAL", "/dev/null").envs(&self.env);
        command
            .args(["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "protocol.file.allow=always"])
            .args(arguments);
        Run::of(command).ok().stdout.trim().to_owned()
    }

    /// Commits `files` to the repository, which is made if need be, and gives the hash.
    pub fn commit(&self, repository: &str, files: &[(&str, &str)]) -> String {
        files.iter().for_each(|(path, text)| self.write(&format!("{repository}/{path}"), text));
        if !self.path(repository).join(".git").exists() {
            self.git(repository, &["init", "--initial-branch=main"]);
            self.git(repository, &["config", "uploadpack.allowFilter", "true"]);
        }
        self.git(repository, &["add", "--all"]);
        self.git(repository, &["commit", "--allow-empty", "--message", "A change"]);
        self.git(repository, &["rev-parse", "HEAD"])
    }

    pub fn git_url(&self, repository: &str) -> String {
        format!("file://{}", self.path(repository).display())
    }

    /// Lets the machine seem to have GPUs of these `gfx_target_version`s, after the node of its CPU.
    pub fn gpus(&self, versions: &[u32]) {
        for (node, version) in [0].iter().chain(versions).enumerate() {
            let properties =
                format!("cpu_cores_count 0\nsimd_count 64\ngfx_target_version {version}\nvendor_id 4098\n");
            self.write(&format!("topology/{node}/properties"), properties);
        }
    }
}

#[must_use]
pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(mut command: Command) -> Self {
        Self::from(command.output().unwrap())
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts the exit code, and that stderr has each of `parts`.
    #[track_caller]
    pub fn fails(self, code: i32, parts: &[&str]) -> Self {
        assert_has(&self.stderr, parts);
        self.exits(code)
    }

    /// Asserts success, and that stdout has each of `parts`.
    #[track_caller]
    pub fn prints(self, parts: &[&str]) {
        assert_has(&self.ok().stdout, parts);
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}:\n{}\n{}", self.stdout, self.stderr))
    }
}

impl From<std::process::Output> for Run {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

pub struct Built(pub Value);

impl Built {
    pub fn path(&self, path: &str) -> PathBuf {
        Path::new(self.0["prefix"].as_str().unwrap()).join(path)
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    /// Every file of the root, less those that each root has.
    pub fn files(&self) -> Vec<String> {
        let entries = walkdir::WalkDir::new(self.path(""))
            .sort_by_file_name()
            .into_iter()
            .flatten()
            .filter(|entry| !entry.file_type().is_dir());
        let names = entries.map(|entry| entry.path().strip_prefix(self.path("")).unwrap().display().to_string());
        names.filter(|name| name != "activate" && !name.starts_with(".gfxforge")).collect()
    }

    pub fn component(&self, name: &str) -> &Value {
        self.0["components"].as_array().unwrap().iter().find(|component| component["name"] == name).unwrap()
    }

    /// The components that this run built.
    pub fn built(&self) -> Vec<&str> {
        let built = self.0["components"].as_array().unwrap().iter().filter(|component| component["outcome"] == "built");
        built.map(|component| component["name"].as_str().unwrap()).collect()
    }

    pub fn outcomes(&self) -> Vec<&str> {
        self.0["components"]
            .as_array()
            .unwrap()
            .iter()
            .map(|component| component["outcome"].as_str().unwrap())
            .collect()
    }

    /// The hash of each file of the root, as it is on the disk.
    pub fn contents(&self) -> BTreeMap<String, String> {
        self.files().into_iter().map(|name| (name.clone(), sha256(&std::fs::read(self.path(&name)).unwrap()))).collect()
    }

    pub fn patch_outcomes(&self, component: &str) -> Vec<&str> {
        self.component(component)["patches"]
            .as_array()
            .unwrap()
            .iter()
            .map(|patch| patch["outcome"].as_str().unwrap())
            .collect()
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}

#[track_caller]
pub fn wait_until(condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(120), "waited in vain");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn is_running(command: &str) -> bool {
    let wanted = format!("{}\0", command.replace(' ', "\0"));
    let processes = std::fs::read_dir("/proc").unwrap().flatten();
    processes
        .filter_map(|process| std::fs::read(process.path().join("cmdline")).ok())
        .any(|words| words == wanted.as_bytes())
}

pub fn flip_a_byte(file: &Path) {
    let mut bytes = std::fs::read(file).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    std::fs::write(file, bytes).unwrap();
}

/// Text that no compressor shrinks much.
pub fn noise(seed: u64, length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(|| random.alphanumeric()).take(length).collect()
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// A .tar.gz with `files` under `top`.
pub fn archive(top: &str, files: &[(&str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    for (path, text) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(if text.starts_with("#!") { 0o755 } else { 0o644 });
        builder.append_data(&mut header, format!("{top}{path}"), text.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap().finish().unwrap()
}

/// A CMakeLists.txt for `languages`; `NONE` configures fastest.
pub fn project(languages: &str, body: &str) -> String {
    format!("cmake_minimum_required(VERSION 3.21)\nproject(example {languages})\n{body}\n")
}

/// A project that installs the value of its cache entry `TEXT` as `file`.
pub fn echo_project(file: &str) -> String {
    project(
        "NONE",
        &format!(
            "file(WRITE ${{CMAKE_BINARY_DIR}}/{file} \"${{TEXT}}\")\ninstall(FILES ${{CMAKE_BINARY_DIR}}/{file} DESTINATION .)"
        ),
    )
}

pub const COPY: &str = "kind = 'copy'\n";

/// A recipe with no source, which runs `script` in the folder that its output goes to.
pub fn script_recipe(script: &str) -> String {
    format!(
        "kind = 'commands'\nsource = ''\ncommands.after = [['sh', '-ec', '''mkdir -p ${{dest}}${{root}}; cd ${{dest}}${{root}}; {script}''']]\n"
    )
}
