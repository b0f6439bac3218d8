//! Choosing a commit, staying at it, and updating.

use super::mock::{BARE, COMMITS, DIALECTS, FULL, Hub, MINIMAL, assert_gives};
use super::model::WEIGHTS;
use super::server::Reply;
use crate::support::{assert_fails, tensorport};
use std::fs;

#[test]
fn a_revision_is_a_ref_or_a_commit() {
    for dialect in DIALECTS {
        let hub = Hub::start(dialect);
        assert_gives(&mut hub.embed(&format!("--revision {}", COMMITS[1])), 1);
        assert!(!hub.cached("refs").exists());
        assert_gives(&mut hub.embed("--revision refs/pr/1"), 1);
        hub.assert_works();
        assert_gives(hub.offline().args(["--revision", "refs/pr/1"]), 1);
        assert_eq!(
            fs::read_to_string(hub.cached("refs/refs/pr/1")).unwrap(),
            COMMITS[1]
        );
    }
}

#[test]
fn a_model_stays_at_its_commit_until_it_is_updated() {
    for dialect in DIALECTS {
        let hub = Hub::start(dialect);
        hub.assert_works();
        hub.move_main();
        fs::remove_file(hub.entry("snapshots", WEIGHTS)).unwrap();
        hub.assert_works();
        hub.server.take_requests();
        assert_gives(&mut hub.embed("--update"), 1);
        #[cfg(unix)]
        assert!(hub.take_ranges("tokenizer.json").is_empty());
        assert_gives(&mut hub.offline(), 1);
    }
}

#[test]
fn a_failed_update_leaves_the_old_commit_in_use() {
    let hub = Hub::start(FULL);
    hub.assert_works();
    hub.move_main();
    assert_fails(
        hub.offline().arg("--update"),
        "an update of a/b: HF_HUB_OFFLINE is set",
    );
    hub.spoil(WEIGHTS, 1, |_| Reply::new(400));
    assert_fails(
        &mut hub.embed("--update"),
        &format!("cannot download {WEIGHTS}"),
    );
    assert_gives(&mut hub.offline(), 0);
    assert_gives(&mut hub.embed("--update"), 1);
}

#[test]
fn a_file_of_another_commit_is_refused() {
    let hub = Hub::start(MINIMAL);
    hub.tamper(|request, reply| match request.is("HEAD", WEIGHTS) {
        true => reply.header("x-repo-commit", COMMITS[1]),
        false => reply,
    });
    assert_fails(&mut hub.embed(""), "the hub serves another commit");
}

#[test]
fn an_error_says_what_is_missing() {
    let hub = Hub::start(FULL);
    let cause = "a/b@v9: it is not in the cache, and the model has no such revision";
    assert_fails(&mut hub.embed("--revision v9"), cause);
    assert_fails(
        &mut hub.embed(&format!("--revision {}", "9".repeat(40))),
        "no such revision",
    );
    assert_fails(
        &mut Hub::start(BARE).embed("--revision v9"),
        "no such model, or no such revision",
    );
    for (code, cause) in [
        ("RepoNotFound", "no such model"),
        ("GatedRepo", "the model is gated"),
    ] {
        hub.tamper(move |_, _| Reply::new(401).header("x-error-code", code));
        assert_fails(&mut hub.embed(""), cause);
        assert_fails(&mut hub.embed(""), "needs a token");
        assert_fails(
            hub.embed("").env("HF_TOKEN", "x"),
            "the token is not valid for it",
        );
    }
    for words in ["--update", "--revision main"] {
        let mut command = tensorport(&format!("embed --model . {words} text"));
        assert_fails(&mut command, "only a model on the hub has revisions");
    }
}
