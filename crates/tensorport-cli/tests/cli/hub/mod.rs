//! Downloads, against a hub on the loopback address.

mod absence;
mod cache;
mod environment;
mod mock;
mod model;
mod revisions;
mod server;
mod tags;
mod transfers;

use crate::support::{embed, succeeds};
use server::{Reply, Server};

#[test]
fn a_published_model_in_the_cache_makes_no_request() {
    let server = Server::start(|_| Reply::new(500));
    let (_, stderr) = succeeds(embed("text").env("HF_ENDPOINT", &server.url));
    assert!(!stderr.contains("warning"), "{stderr}");
    assert_eq!(server.take_requests(), []);
}
