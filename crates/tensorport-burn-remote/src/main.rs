//! `tensorport-burn-server`: serves a device to Burn 0.22 programs.

use clap::Parser;
use std::env::{self, VarError};
use std::net::SocketAddr;
use tensorport::Device;
use tensorport_burn_remote::{Server, ServerOptions};

/// It is no flag, since other users can read a command line.
const TOKEN: &str = "TENSORPORT_BURN_TOKEN";

/// Serves a device to Burn 0.22 programs, over WebSocket.
///
/// Clients must give the token in TENSORPORT_BURN_TOKEN. If that is not set, a random one is printed.
#[derive(Parser)]
#[command(name = "tensorport-burn-server", version)]
struct Args {
    /// The device, or a list to try in order, such as `cuda:1,cpu`
    #[arg(long, default_value = "auto")]
    device: String,
    /// The address to listen on. Nothing is encrypted, so keep to a network that you trust
    #[arg(long, default_value = "127.0.0.1:3000")]
    address: SocketAddr,
    /// Serve whoever reaches the address
    #[arg(long)]
    no_token: bool,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let options = ServerOptions::new().address(args.address);
    let (options, given) = match env::var(TOKEN) {
        _ if args.no_token => (options.without_token(), false),
        Ok(token) => (options.token(token), true),
        Err(VarError::NotPresent) => (options, false),
        Err(VarError::NotUnicode(_)) => anyhow::bail!("{TOKEN} is not UTF-8"),
    };
    let device = Device::open(&args.device)?;
    let server = Server::start(&device, &options)?;
    println!("Serving {device} at {}", server.url());
    if let Some(token) = server.token().filter(|_| !given) {
        println!("The token is {token}");
    }
    burn_remote::server::ServerLogging::install();
    Ok(server.wait()?)
}
