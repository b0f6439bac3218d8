//! Telling a file that the model lacks from one that could not be fetched.

use super::mock::{BARE, DIALECTS, FULL, Hub, LISTING_MIRROR, MINIMAL, assert_gives};
use super::model::write;
use super::server::{Delivery, Reply};
use crate::support::assert_fails;
use serde_json::Value;
use std::fs;

/// A file that the loader asks for, and that the model lacks.
const ABSENT: &str = "sentence_bert_config.json";
/// A file that the model has, and that a loader could do without.
const OPTIONAL: &str = "modules.json";

#[test]
fn a_cached_model_makes_no_request() {
    for dialect in [FULL, LISTING_MIRROR, MINIMAL] {
        let hub = Hub::start(dialect);
        hub.assert_works();
        hub.server.take_requests();
        hub.assert_works();
        assert_eq!(hub.server.take_requests(), [], "{dialect:?}");
    }
}

#[test]
fn a_cached_model_works_offline_and_with_the_hub_down() {
    for dialect in DIALECTS {
        let hub = Hub::start(dialect);
        hub.assert_works();
        hub.tamper(|_, reply| reply.delivered(Delivery::Dropped));
        hub.server.take_requests();
        assert_gives(&mut hub.offline(), 0);
        assert_eq!(hub.server.take_requests(), []);
        hub.assert_works();
        assert!(hub.server.take_requests().len() <= 1);
    }
}

#[test]
fn only_the_hubs_own_word_is_noted_for_good() {
    let hub = Hub::start(MINIMAL);
    hub.assert_works();
    assert!(hub.entry(".no_exist", ABSENT).is_file());

    let hub = Hub::start(BARE);
    for _ in 0..2 {
        hub.assert_works();
        assert!(
            hub.server
                .take_requests()
                .iter()
                .any(|request| request.is("HEAD", ABSENT))
        );
    }
    assert!(!hub.cached(".no_exist").exists());
}

#[test]
fn one_bare_404_changes_no_answer() {
    for dialect in DIALECTS {
        for file in ["/config.json", OPTIONAL] {
            let (hub, mut once) = (Hub::start(dialect), 0..1);
            hub.tamper(move |request, reply| {
                let is_hit = request.names(file) && once.next().is_some();
                if is_hit { Reply::new(404) } else { reply }
            });
            hub.assert_works();
        }
    }
}

#[test]
fn a_lasting_bare_404_is_an_error_where_the_hub_would_have_explained_it() {
    let hub = Hub::start(MINIMAL);
    hub.tamper(|request, reply| {
        if request.is("HEAD", OPTIONAL) {
            Reply::new(404)
        } else {
            reply
        }
    });
    assert_fails(
        &mut hub.embed(""),
        "a 404 came for a file that the hub does not say is absent",
    );
    hub.mend();
    hub.assert_works();
}

#[test]
fn a_proxy_that_gives_404_for_everything_hides_no_file() {
    let hub = Hub::start(BARE);
    hub.assert_works();
    fs::remove_file(hub.entry("snapshots", OPTIONAL)).unwrap();
    hub.tamper(|_, _| Reply::new(404));
    assert_fails(&mut hub.embed(""), "the hub has no such model");
}

#[test]
fn another_clients_marker_is_checked_once() {
    for dialect in DIALECTS {
        let hub = Hub::start(dialect);
        write(&hub.entry(".no_exist", OPTIONAL), "");
        hub.assert_works();
        assert!(!hub.entry(".no_exist", OPTIONAL).exists());
    }
}

#[test]
fn offline_a_file_that_is_not_cached_is_never_taken_for_absent() {
    for dialect in DIALECTS {
        let hub = Hub::start(dialect);
        hub.assert_works();
        fs::remove_file(hub.entry("snapshots", OPTIONAL)).unwrap();
        let cause = "modules.json of a/b: it is not in the cache, and HF_HUB_OFFLINE is set";
        assert_fails(&mut hub.offline(), cause);
    }
}

#[test]
fn a_listing_is_read_to_its_last_page() {
    let hub = Hub::start(FULL);
    let (link, mut rest) = (
        format!("<{}/page2>; rel=\"next\"", hub.server.url),
        Vec::new(),
    );
    hub.tamper(move |request, reply| match &*request.path {
        "/page2" => Reply::new(200).body(serde_json::to_vec(&rest).unwrap()),
        path if path.starts_with("/api/") => {
            let mut entries: Vec<Value> = serde_json::from_slice(&reply.body).unwrap();
            rest = entries.split_off(2);
            reply
                .header("link", &link)
                .body(serde_json::to_vec(&entries).unwrap())
        }
        _ => reply,
    });
    hub.assert_works();
    assert!(hub.listing().exists());
}

#[test]
fn a_listing_that_is_not_whole_is_passed_over() {
    let faults: [fn(Reply) -> Reply; 5] = [
        |_| Reply::new(500),
        |reply| reply.delivered(Delivery::Cut(100)),
        |reply| reply.body("[]"),
        |reply| reply.header("link", "</nowhere>; rel=\"next\""),
        |reply| {
            let folder = br#"[{"type": "directory", "path": "unlisted"},"#;
            let body = [folder, &reply.body[1..]].concat();
            reply.body(body)
        },
    ];
    for fault in faults {
        let hub = Hub::start(FULL);
        hub.spoil("recursive=true", usize::MAX, fault);
        hub.assert_works();
        assert!(!hub.listing().exists());
    }
}
