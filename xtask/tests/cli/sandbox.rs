//! What a build can see, with bubblewrap and without.

use crate::lab::{COPY, Lab, project, script_recipe};
use crate::server::Server;

#[test]
fn a_build_inherits_no_variable() {
    let mut lab = Lab::new();
    lab.env.extend(
        [("CFLAGS", "-DLEAK"), ("ROCM_PATH", "/LEAK"), ("CMAKE_PREFIX_PATH", "/LEAK")]
            .map(|(name, value)| (name.into(), value.into())),
    );
    lab.toolchain(&["a"]);
    lab.write("recipes/a.toml", script_recipe("env > variables") + "env.MINE = 'set'\naudit.exempt = ['variables']");
    for options in [&[][..], &["--no-sandbox"]] {
        let variables = lab.build(options).read("variables");
        assert!(variables.contains("MINE=set") && !variables.contains("LEAK"), "{variables}");
        lab.append("recipes/a.toml", &format!("\nenv.ROUND{} = 1", options.len()));
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn a_sandboxed_build_sees_no_network_and_none_of_the_machines_files_and_cannot_change_its_dependencies() {
    let (lab, server) = (Lab::new(), Server::of_files(Vec::new()));
    lab.toolchain(&["a"]);
    lab.component("dependency", COPY, &[("file", "as stored")]);
    let script = format!(
        "try() {{ if (eval \"$2\") 2>/dev/null; then echo $1 >> reached; fi; }}; touch reached
         try network 'exec 3<>/dev/tcp/{}'; try headers 'ls /usr/include'; try opt 'ls /opt'; try workspace 'ls \"{}\"'
         try root 'echo changed > ${{root}}/file'; try tools 'touch ${{host}}/file'; try control 'cat ${{root}}/file'",
        server.url.trim_start_matches("http://").replace(':', "/"),
        lab.path("").display(),
    );
    lab.write("recipes/a.toml", script_recipe(&script) + "depends = ['dependency']");
    let built = lab.build(&[]);
    assert_eq!((built.read("reached").as_str(), built.read("file").as_str()), ("control\n", "as stored"));
}

#[test]
fn the_output_is_the_same_without_the_sandbox() {
    let digest = |options: &[&str]| {
        let lab = Lab::new();
        lab.toolchain(&["a"]);
        let cmake = project("C", "add_library(a SHARED a.c)\ninstall(TARGETS a)");
        lab.component(
            "a",
            "",
            &[("CMakeLists.txt", &cmake), ("a.c", "const char *origin = __FILE__ __DATE__ __TIME__;")],
        );
        let component = lab.build(options).component("a").clone();
        assert_eq!(component["provenance"]["displaced"], false, "another user owns the canonical folder");
        (component["digest"].clone(), component["provenance"]["sandboxed"].clone())
    };
    let (plain, unsandboxed) = (digest(&[]), digest(&["--no-sandbox"]));
    assert_eq!(unsandboxed, (plain.0, false.into()));
}

#[test]
fn doctor_reports_the_machine() {
    let mut lab = Lab::new();
    lab.gpus(&[110002]);
    lab.run(&["doctor", "-j3"]).prints(&["git version", "compiles and links", "3 at once", "gfx1102", "sandbox"]);
    lab.env.insert("PATH".into(), lab.path("nowhere").display().to_string());
    assert!(lab.run(&["doctor"]).exits(3).stdout.contains("install g++"));
}
