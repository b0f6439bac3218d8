//! The `tensorport` command, with the bundled plugins.

fn main() -> std::process::ExitCode {
    tensorport_cli::run()
}
