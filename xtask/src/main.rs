fn main() -> std::process::ExitCode {
    gfxforge::main()
}
