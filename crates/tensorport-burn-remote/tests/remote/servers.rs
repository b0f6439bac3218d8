//! Servers, as clients that have nothing but Burn see them.

use crate::support::{counting, name, ours, values};
use crate::training::train;
use burn::remote::{ConnectError, RemoteHost};
use burn::tensor::Device;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use tensorport::Error;
use tensorport_burn_remote::{Server, ServerOptions};

fn connect(url: &str, token: &str) -> Result<Device, ConnectError> {
    Device::remote_options(&RemoteHost::websocket(url).with_credential(token)).init()
}

fn start(options: ServerOptions) -> Server {
    Server::start(&ours(), &options).unwrap()
}

struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn a_model_trains_in_another_process() {
    let server = Command::new(env!("CARGO_BIN_EXE_tensorport-burn-server"))
        .args(["--device", &name(), "--address", "127.0.0.1:0"])
        .env_remove("TENSORPORT_BURN_TOKEN")
        .env("RUST_LOG", "off")
        .stdout(Stdio::piped())
        .spawn();
    let mut server = KilledOnDrop(server.unwrap());
    let mut lines = BufReader::new(server.0.stdout.as_mut().unwrap()).lines();
    let mut last_word = || {
        lines
            .next()
            .unwrap()
            .unwrap()
            .rsplit(' ')
            .next()
            .unwrap()
            .to_owned()
    };
    let (url, token) = (last_word(), last_word());
    train(&connect(&url, &token).unwrap());
}

#[test]
fn by_default_only_this_machine_is_served_and_only_with_a_fresh_token() {
    let (server, other) = (start(ServerOptions::new()), start(ServerOptions::new()));
    assert!(server.address().ip().is_loopback());
    for wrong in ["", other.token().unwrap()] {
        let refusal = connect(&server.url(), wrong);
        assert!(
            matches!(refusal, Err(ConnectError::Unauthorized)),
            "{refusal:?}"
        );
    }
    let token = server.token().unwrap();
    assert!(!format!("{server:?}").contains(token));
    connect(&server.url(), token).unwrap().sync().unwrap();
}

#[test]
fn a_tensor_moves_between_servers() {
    let first = start(ServerOptions::new().token("secret"));
    let second = start(ServerOptions::new().without_token());
    let x = counting([3], &connect(&first.url(), "secret").unwrap());
    let moved = x.to_device(&connect(&second.url(), "").unwrap());
    assert_eq!(values(moved + 1), [1.0, 2.0, 3.0]);
}

#[test]
fn a_taken_port_and_an_empty_token_are_errors() {
    let server = start(ServerOptions::new());
    let taken = Server::start(&ours(), &ServerOptions::new().address(server.address()));
    assert!(matches!(taken, Err(Error::Unavailable { .. })), "{taken:?}");
    let empty = Server::start(&ours(), &ServerOptions::new().token(""));
    assert!(
        matches!(empty, Err(Error::InvalidArgument { .. })),
        "{empty:?}"
    );
}
