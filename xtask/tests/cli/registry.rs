//! The shared cache and images against Debian's docker-registry on loopback, and against the clients that read images.

use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::image::{image, lab_with_profile};
use crate::lab::{Lab, Run, assert_has, wait_until};
use crate::real_toolchain::real;
use crate::remote::{pull, stack};
use crate::server::dead_url;

struct Registry {
    /// The host and port.
    address: String,
    daemon: Child,
    _folder: tempfile::TempDir,
}

impl Registry {
    fn start(settings: &[(&str, String)]) -> Self {
        let (folder, address) = (tempfile::tempdir().unwrap(), dead_url().replace("http://", ""));
        let configuration = json!({"version": "0.1", "http": {"addr": address}, "storage": {"filesystem": {"rootdirectory": folder.path()}}});
        std::fs::write(folder.path().join("config.yml"), configuration.to_string()).unwrap();
        let mut daemon = Command::new("docker-registry");
        daemon.arg("serve").arg(folder.path().join("config.yml")).envs(settings.to_vec());
        let daemon = daemon.stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("docker-registry is installed");
        wait_until(|| TcpStream::connect(&address).is_ok());
        Self { address, daemon, _folder: folder }
    }

    /// With TLS and a password. The lab trusts its certificate.
    fn guarded(lab: &mut Lab) -> Self {
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
        let script = format!(
            "openssl req -x509 {key} -subj /CN=authority -keyout ca.key -out ca.pem
            openssl req -x509 {key} -subj /CN=registry -CA ca.pem -CAkey ca.key -keyout tls.key -out tls.pem \
                -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
            htpasswd -Bbn user hunter2 > passwords"
        );
        lab.tool(&["sh", "-ec", &script]);
        let path = |name: &str| lab.path(name).display().to_string();
        let registry = Self::start(&[
            ("REGISTRY_HTTP_TLS_CERTIFICATE", path("tls.pem")),
            ("REGISTRY_HTTP_TLS_KEY", path("tls.key")),
            ("REGISTRY_AUTH_HTPASSWD_REALM", "test".into()),
            ("REGISTRY_AUTH_HTPASSWD_PATH", path("passwords")),
        ]);
        lab.env.insert("SSL_CERT_FILE".into(), lab.path("ca.pem").display().to_string());
        registry
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.daemon.kill().ok();
        self.daemon.wait().ok();
    }
}

#[test]
#[ignore = "needs docker-registry"]
fn the_shared_cache_lives_in_an_open_registry() {
    let (lab, registry) = (stack(), Registry::start(&[]));
    let remote = format!("http://{}/team/cache", registry.address);
    let built = lab.build(&["--remote", &remote, "--push"]);
    let pulled = pull(&lab, &remote);
    assert_eq!((pulled.outcomes(), pulled.contents()), (vec!["pulled"; 3], built.contents()));
    drop(lab.run(&["cache", "push", "--remote", &remote[7..]]).fails(3, &["cannot connect", "`http://`"]));
}

#[test]
#[ignore = "needs docker-registry, openssl and htpasswd"]
fn the_shared_cache_lives_behind_tls_and_a_password() {
    let mut lab = stack();
    let registry = Registry::guarded(&mut lab);
    let remote = format!("{}/team/cache", registry.address);
    drop(lab.run(&["build", "--remote", &remote, "--push"]).fails(3, &["401", "docker login"]));
    lab.write(
        "docker/config.json",
        json!({"auths": {&registry.address: {"username": "user", "password": "wrong"}}}).to_string(),
    );
    assert!(!lab.run(&["cache", "push", "--remote", &remote]).fails(3, &["401"]).stderr.contains("wrong"));

    lab.write(
        "helpers/docker-credential-test",
        "#!/bin/sh\nread -r server\necho '{\"Username\": \"user\", \"Secret\": \"hunter2\"}'",
    );
    lab.tool(&["chmod", "+x", "helpers/docker-credential-test"]);
    lab.env.insert("PATH".into(), format!("{}:{}", lab.path("helpers").display(), std::env::var("PATH").unwrap()));
    lab.write("docker/config.json", r#"{"credsStore": "test"}"#);
    lab.run(&["cache", "push", "--remote", &remote]).prints(&["has 3 of 3"]);
    assert_eq!(pull(&lab, &remote).outcomes(), ["pulled"; 3]);

    lab.write("docker/config.json", r#"{"credsStore": ""}"#);
    lab.env.insert(
        "DOCKER_AUTH_CONFIG".into(),
        json!({"auths": {&registry.address: {"auth": "dXNlcjpodW50ZXIy"}}}).to_string(),
    );
    assert_eq!(pull(&lab, &remote).outcomes(), ["pulled"; 3]);

    lab.env.remove("SSL_CERT_FILE");
    drop(lab.run(&["cache", "push", "--remote", &remote]).fails(3, &["certificate"]));
}

fn sent(report: &Value) -> Vec<&str> {
    let layers = report["layers"].as_array().unwrap().iter().filter(|layer| layer["sent"] == true);
    layers.map(|layer| layer["name"].as_str().unwrap()).collect()
}

#[test]
#[ignore = "needs docker-registry, skopeo and umoci"]
fn a_push_sends_only_the_layers_that_changed_and_any_image_serves_as_a_base() {
    let (lab, registry) = (lab_with_profile(), Registry::start(&[]));
    let name = format!("{}/team/rocm:1", registry.address);
    let first = image(&lab, &["--push", &format!("http://{name}")]);
    assert_eq!(sent(&first), ["base", "bottom", "middle", "top", "description"]);
    let seen = lab.tool(&["skopeo", "inspect", "--tls-verify=false", &format!("docker://{name}")]);
    assert_eq!(serde_json::from_str::<Value>(&seen).unwrap()["Digest"], first["digest"]);
    lab.replace("recipes/top.toml", "echo 1", "echo 2");
    assert_eq!(sent(&image(&lab, &["--push", &format!("http://{name}")])), ["top", "description"]);

    // Docker's own media types, and both kinds of file.
    let docker = format!("{}/team/docker:1", registry.address);
    let copy = [
        "skopeo",
        "--insecure-policy",
        "copy",
        "--src-tls-verify=false",
        "--dest-tls-verify=false",
        &format!("docker://{name}"),
    ];
    lab.tool(&[&copy[..], &["--format=v2s2", &format!("docker://{docker}")]].concat());
    lab.tool(&[&copy[..], &["docker-archive:docker.tar:a:b"]].concat());
    lab.tool(&[&copy[..], &["oci:layout:b"]].concat());
    for base in [&format!("http://{docker}"), "docker.tar", "layout"] {
        assert_eq!(image(&lab, &["--base", base, "--output", "stacked.tar"])["layers"].as_array().unwrap().len(), 10);
        lab.tool(&["skopeo", "--insecure-policy", "copy", "docker-archive:stacked.tar", "dir:copied"]);
        lab.tool(&["skopeo", "--insecure-policy", "copy", "oci-archive:stacked.tar", "dir:copied"]);
    }
    let digest =
        lab.tool(&["skopeo", "inspect", "--tls-verify=false", "--format={{.Digest}}", &format!("docker://{docker}")]);
    image(&lab, &["--base", &format!("http://{docker}"), "--output", "stacked.tar"]);
    assert_has(&lab.tool(&["skopeo", "inspect", "oci-archive:stacked.tar"]), &[digest.trim(), &docker]);
    image(&lab, &["--base", &format!("http://{docker}@{}", digest.trim()), "--output", "stacked.tar", "--offline"]);

    lab.replace("recipes/top.toml", "> top", "> renamed");
    image(&lab, &["--base", "layout", "--output", "stacked.tar"]);
    lab.tool(&["skopeo", "--insecure-policy", "copy", "oci-archive:stacked.tar", "oci:stacked:b"]);
    lab.tool(&["umoci", "unpack", "--rootless", "--image", "stacked:b", "bundle"]);
    let has = |name: &str| lab.path("bundle/rootfs/opt/rocm").join(name).exists();
    assert!(has("renamed") && !has("top"), "nothing of the base's own ROCm is left");
}

#[test]
#[ignore = "needs root, podman, skopeo, umoci, the CycloneDX library on PATH and a real toolchain"]
fn real_clients_take_the_images_and_hip_builds_and_runs_in_them() {
    let (lab, storage) = (Lab::bare(), tempfile::tempdir_in("/var/tmp").unwrap());
    let podman = |arguments: &[&str]| {
        let mut command = Command::new("podman");
        command.arg("--root").arg(storage.path().join("root")).arg("--runroot").arg(storage.path().join("run"));
        command.args(["--runtime", "runc"]).args(arguments).current_dir(lab.path(""));
        Run::of(command).ok().stdout
    };
    for profile in ["devel", "runtime"] {
        drop(real(&lab, "image", &["--profile", profile, "--output", &format!("{profile}.tar")]).ok());
        assert_has(
            &podman(&["load", "--input", &format!("{profile}.tar")]),
            &[&format!("localhost/debian-13:{profile}")],
        );
    }
    lab.tool(&["skopeo", "--insecure-policy", "copy", "oci-archive:runtime.tar", "oci:layout:runtime"]);
    lab.tool(&["skopeo", "inspect", "docker-archive:devel.tar"]);
    lab.tool(&["umoci", "unpack", "--image", "layout:runtime", "bundle"]);
    assert!(lab.path("bundle/rootfs/opt/rocm/share/licenses/clr/hip/LICENSE.txt").is_file());

    lab.tool(&["cp", "-r", concat!(env!("CARGO_MANIFEST_DIR"), "/recipes/files/checks"), "work"]);
    lab.tool(&["chmod", "777", "work"]);
    let inside = |profile: &str, script: &str| {
        let (volume, image) =
            (format!("--volume={}:/work", lab.path("work").display()), format!("localhost/debian-13:{profile}"));
        let limits = ["--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024"];
        podman(
            &[
                &["run", "--rm", "--network=none", "--user=1234:1234", "--workdir=/work", &volume],
                &limits[..],
                &[&image, "sh", "-ec", script],
            ]
            .concat(),
        )
    };
    let script = "cmake -G Ninja -S project -B build && cmake --build build
        g++ -D__HIP_PLATFORM_AMD__ -I/opt/rocm/include hiprtc.cpp -o hiprtc -L/opt/rocm/lib -lhiprtc
        git init --quiet repository && tar --zstd -cf cache.tar repository && grep -q ^ID= /etc/os-release
        test -s /etc/ssl/certs/ca-certificates.crt && ! ldd /usr/bin/* 2>&1 | grep 'not found'
        cp /opt/rocm/share/gfxforge/sbom.cdx.json .
        gfxforge test --root /opt/rocm --arch gfx1102 --offline --require loaded";
    assert_has(&inside("devel", script), &["Linking HIP executable saxpy", "13 loaded"]);
    assert_has(&inside("runtime", "./hiprtc --offload-arch=gfx1102; ! command -v clang"), &["gfx1102: "]);
    podman(&["rmi", "--all"]);

    let validate = "import sys
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
for file in sys.argv[1:]:
    error = JsonStrictValidator(SchemaVersion.V1_6).validate_str(open(file).read())
    assert error is None, error";
    lab.tool(&["python3", "-c", validate, "work/sbom.cdx.json", "bundle/rootfs/opt/rocm/share/gfxforge/sbom.cdx.json"]);
}
