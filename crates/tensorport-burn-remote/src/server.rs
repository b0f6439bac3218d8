//! Burn's WebSocket server over our backend.

use crate::backend::{Device as Numbered, Tensorport};
use burn_remote::server::{
    BackendServer, CustomOpRegistry, ServeError, TokenAuthorizer, WebSocketTransport,
};
use burn_tensor::remote::RemoteHost;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use tensorport_burn_ops::numbering;
use tensorport_runtime::{Device, Error, Result};
use tokio::runtime::{self, Runtime};
use tokio::task::JoinHandle;

/// Where a [`Server`] listens, and whom it serves.
#[derive(Clone, derive_more::Debug)]
pub struct ServerOptions {
    address: SocketAddr,
    #[debug(skip)]
    token: Token,
}

#[derive(Clone)]
enum Token {
    Random,
    Given(String),
    None,
}

impl ServerOptions {
    /// A free port of the loopback address, and a random token.
    pub fn new() -> Self {
        Self {
            address: (Ipv4Addr::LOCALHOST, 0).into(),
            token: Token::Random,
        }
    }

    /// The address to listen on. Nothing is encrypted, so keep to a network that you trust.
    pub fn address(self, address: SocketAddr) -> Self {
        Self { address, ..self }
    }

    /// The token that clients must give to Burn's `RemoteHost::with_credential`.
    pub fn token(self, token: impl Into<String>) -> Self {
        let token = Token::Given(token.into());
        Self { token, ..self }
    }

    /// Serves whoever reaches the address. On the loopback address, that is every user of this
    /// machine and every page in their browsers.
    pub fn without_token(self) -> Self {
        let token = Token::None;
        Self { token, ..self }
    }
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// Serves one device to Burn 0.22 programs, on threads of its own, until it is dropped.
///
/// ```
/// use burn::remote::RemoteHost;
/// use tensorport_burn_remote::{Server, ServerOptions};
///
/// let options = ServerOptions::new().token("a long secret");
/// let server = Server::start(&tensorport::Device::auto()?, &options)?;
///
/// // A client needs nothing but Burn.
/// let host = RemoteHost::websocket(&server.url()).with_credential("a long secret");
/// let device = burn::tensor::Device::remote_options(&host).init()?;
/// device.sync()?;
/// # Ok::<(), anyhow::Error>(())
/// ```
#[derive(derive_more::Debug)]
#[debug("Server({address})")]
pub struct Server {
    address: SocketAddr,
    token: Option<String>,
    serving: JoinHandle<Result<(), ServeError>>,
    /// Absent only while it is dropped.
    runtime: Option<Runtime>,
}

impl Server {
    /// Binds the address, and starts serving. The device stays open until the process ends.
    pub fn start(device: &Device, options: &ServerOptions) -> Result<Self> {
        // Each of Burn's clients numbers its moves between a server's devices from 0, so with
        // several devices, one client could receive another's tensor.
        Self::host(vec![Numbered(numbering::number(device)?)], options)
    }

    pub(crate) fn host(devices: Vec<Numbered>, options: &ServerOptions) -> Result<Self> {
        let failed = |error: &dyn ToString| unavailable(options.address, error);
        let token = match &options.token {
            Token::Random => Some(random_token().map_err(|error| failed(&error))?),
            Token::Given(token) => Some(token.clone()),
            Token::None => None,
        };
        let mut extensions = CustomOpRegistry::default();
        burn_signal::register_fft_ops(&mut extensions);
        let mut server = BackendServer::<Tensorport>::new(devices).with_custom_ops(extensions);
        if let Some(token) = &token {
            let empty = |_| Error::invalid_argument("serve", "the token is empty");
            server = server.with_authorizer(TokenAuthorizer::new(token).map_err(empty)?);
        }

        let listener = TcpListener::bind(options.address).map_err(|error| failed(&error))?;
        let address = listener.local_addr().map_err(|error| failed(&error))?;
        let runtime = runtime::Builder::new_multi_thread().enable_all().build();
        let runtime = runtime.map_err(|error| failed(&error))?;
        Ok(Self {
            address,
            token,
            serving: runtime.spawn(server.serve_async(WebSocketTransport::from_listener(listener))),
            runtime: Some(runtime),
        })
    }

    /// The address that it listens on, with the port that the system chose.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// That address as Burn's `RemoteHost::websocket` takes it.
    pub fn url(&self) -> String {
        format!("ws://{}", self.address)
    }

    /// The token that clients must give, if any.
    pub fn token(&self) -> Option<&str> {
        self.token.as_deref()
    }

    /// Blocks while it serves, which is until its socket fails.
    pub fn wait(mut self) -> Result<()> {
        match burn_backend::read_sync(&mut self.serving) {
            Ok(served) => served.map_err(|error| unavailable(self.address, &error)),
            Err(error) => Err(unavailable(self.address, &error)),
        }
    }

    pub(crate) fn connect(&self, index: u16) -> Result<burn_tensor::Device> {
        let host = RemoteHost::websocket(&self.url());
        let host = self.token.iter().fold(host, RemoteHost::with_credential);
        let options = burn_tensor::Device::remote_options(&host).device_index(usize::from(index));
        options
            .init()
            .map_err(|error| unavailable(self.address, &error))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // A plain drop would wait for its threads, and so panic inside the caller's own runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn random_token() -> Result<String, getrandom::Error> {
    Ok(format!(
        "{:016x}{:016x}",
        getrandom::u64()?,
        getrandom::u64()?
    ))
}

fn unavailable(address: SocketAddr, reason: &dyn ToString) -> Error {
    Error::unavailable(format!("a server at {address}"), reason.to_string())
}
