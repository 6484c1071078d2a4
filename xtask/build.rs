//! Has Cargo embed the data folders again when a file is added to one of them.

fn main() {
    for folder in ["recipes", "toolchains", "patches"] {
        println!("cargo::rerun-if-changed={folder}");
    }
}
