//! The `jobrun` command.

fn main() -> std::process::ExitCode {
    jobrun::main()
}
