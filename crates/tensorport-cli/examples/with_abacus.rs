//! The command with one more plugin. From another crate, that plugin would be `use abacus as _;`.

#[path = "../../tensorport-models/tests/abacus/src/lib.rs"]
mod abacus;

fn main() -> std::process::ExitCode {
    tensorport_cli::run()
}
