//! Servers that refuse, stall, cut or corrupt a download.

use super::mock::{FILES, FULL, Hub, MINIMAL, assert_gives};
use super::model::{POOLING, WEIGHTS, write};
use super::server::{Delivery, Reply, Server};
use crate::support::{assert_fails, run};
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, SystemTime};

fn busy(status: u16, wait: impl ToString) -> Reply {
    Reply::new(status)
        .header("retry-after", wait)
        .body(r#"{"error": "busy"}"#)
}

#[test]
fn a_retry_comes_no_sooner_than_the_server_asks() {
    let forms: [fn(SystemTime) -> Reply; 3] = [
        |_| busy(429, 1),
        |due| busy(503, httpdate::fmt_http_date(due + Duration::from_secs(1))),
        |_| Reply::new(429).header("ratelimit", r#""resolvers";r=0;t=1"#),
    ];
    for form in forms {
        let (hub, mut due) = (Hub::start(MINIMAL), None);
        hub.tamper(move |request, reply| match due {
            _ if !request.is("GET", POOLING) => reply,
            None => form(*due.insert(SystemTime::now() + Duration::from_secs(1))),
            Some(due) if SystemTime::now() < due => Reply::new(400),
            Some(_) => reply,
        });
        hub.assert_works();
        assert_eq!(hub.take_ranges(POOLING).len(), 2);
    }
}

#[test]
fn a_refusal_is_an_error_that_leaves_the_next_run_unharmed() {
    let refusals = [
        (busy(429, 0), 6, "answered 429"),
        (busy(503, 0), 6, "answered 503"),
        (busy(429, 86_400), 1, "asks for a wait of 86400 s"),
        (busy(429, "9".repeat(40)), 1, "asks for a wait"),
        (Reply::new(403).body("{}"), 1, "answered 403"),
    ];
    for (refusal, attempts, cause) in refusals {
        for file in [POOLING, WEIGHTS] {
            let (hub, refusal) = (Hub::start(MINIMAL), refusal.clone());
            hub.spoil(file, usize::MAX, move |_| refusal.clone());
            assert_fails(&mut hub.embed(""), cause);
            assert_eq!(hub.take_ranges(file).len(), attempts);
            assert_fails(&mut hub.offline(), "it is not in the cache");
            hub.mend();
            hub.assert_works();
        }
    }
}

#[test]
fn a_passing_fault_is_retried() {
    let faults: [fn(Reply) -> Reply; 5] = [
        |_| Reply::new(503),
        |_| Reply::new(404),
        |reply| reply.delivered(Delivery::Dropped),
        |reply| reply.body("<html>Sign in to this network</html>"),
        reversed,
    ];
    for fault in faults {
        let hub = Hub::start(FULL);
        hub.spoil(WEIGHTS, 1, fault);
        hub.assert_works();
        assert_eq!(hub.take_ranges(WEIGHTS), ["", ""]);
    }
}

fn reversed(mut reply: Reply) -> Reply {
    reply.body.reverse();
    reply
}

#[test]
fn bytes_with_the_wrong_hash_never_enter_the_cache() {
    for dialect in [FULL, MINIMAL] {
        for file in [WEIGHTS, "tokenizer.json"] {
            let hub = Hub::start(dialect);
            hub.spoil(file, usize::MAX, reversed);
            assert_fails(&mut hub.embed(""), "does not have the size and hash");
            assert!(!hub.blob(file).exists() && !hub.entry("snapshots", file).is_symlink());
        }
    }
}

#[test]
fn a_stalled_body_times_out_and_resumes() {
    let hub = Hub::start(FULL);
    hub.spoil(WEIGHTS, 1, |reply| reply.delivered(Delivery::Stalled(1000)));
    assert_gives(hub.embed("").env("HF_HUB_DOWNLOAD_TIMEOUT", "1"), 0);
    assert_eq!(hub.take_ranges(WEIGHTS), ["", "bytes=1000-"]);
}

#[test]
fn a_connection_that_keeps_breaking_gets_there_while_it_gains_ground() {
    let (hub, step) = (Hub::start(FULL), FILES[0][WEIGHTS].len().div_ceil(7));
    hub.spoil(WEIGHTS, usize::MAX, move |reply| {
        reply.delivered(Delivery::Cut(step))
    });
    hub.assert_works();
    assert_eq!(hub.take_ranges(WEIGHTS).len(), 7);
}

#[test]
fn the_next_run_resumes() {
    let hub = Hub::start(MINIMAL);
    hub.spoil(WEIGHTS, 2, |reply| match reply.status {
        200 => reply.delivered(Delivery::Cut(1000)),
        _ => Reply::new(400),
    });
    assert_fails(&mut hub.embed(""), "answered 400");
    hub.server.take_requests();
    hub.assert_works();
    assert_eq!(hub.take_ranges(WEIGHTS), ["bytes=1000-"]);
}

#[test]
fn a_download_starts_again_where_it_cannot_resume() {
    let weights = &FILES[0][WEIGHTS];
    let start_with = |partial: &[u8], fault: fn(Reply) -> Reply| {
        let hub = Hub::start(FULL);
        write(&hub.blob(WEIGHTS).with_extension("incomplete"), partial);
        hub.spoil(WEIGHTS, 1, fault);
        hub.assert_works();
        hub.take_ranges(WEIGHTS)
    };
    let ignores_ranges = |_| Reply::new(200).body(&*FILES[0][WEIGHTS]);
    assert_eq!(start_with(&weights[..9], ignores_ranges), ["bytes=9-"]);
    assert_eq!(
        start_with(&weights[..9], |_| Reply::new(416)),
        ["bytes=9-", ""]
    );
    assert_eq!(start_with(b"not these", |reply| reply), ["bytes=9-", ""]);
    assert_eq!(start_with(&weights.repeat(2), |reply| reply), [""]);
    assert!(start_with(weights, |reply| reply).is_empty());
}

#[test]
fn two_first_runs_share_one_download() {
    let (hub, (asked, was_asked)) = (Hub::start(FULL), mpsc::channel());
    let gate = Arc::new(Mutex::new(()));
    let (closed, storage_gate) = (gate.lock().unwrap(), gate.clone());
    let storage = Server::start(move |_| {
        asked.send(()).unwrap();
        drop(storage_gate.lock());
        Reply::new(200).body(&*FILES[0][WEIGHTS])
    });
    let location = storage.url.clone();
    hub.spoil(WEIGHTS, usize::MAX, move |_| {
        Reply::new(302).header("location", &location)
    });

    let start = || {
        let mut command = hub.embed("");
        command.env("HF_HUB_DOWNLOAD_TIMEOUT", "600");
        command
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let mut first = start();
    was_asked.recv_timeout(Duration::from_secs(600)).unwrap();
    let mut second = start();
    let mut notes = BufReader::new(second.stderr.take().unwrap()).lines();
    let waits = notes.any(|line| line.unwrap().contains("waiting for another download"));
    drop(closed);
    let statuses = [first.wait().unwrap(), second.wait().unwrap()];
    assert!(waits && statuses.iter().all(|status| status.success()));
    assert_eq!(storage.take_requests().len(), 1);
    hub.assert_works();
}

#[test]
fn redirects_are_followed_and_only_the_hub_gets_the_token() {
    let hub = Hub::start(MINIMAL);
    let storage = Server::start(|_| {
        Reply::new(200)
            .header("etag", "x")
            .body(&*FILES[0][WEIGHTS])
    });
    let signed = format!("{}/blob?signature=secret", storage.url);
    let mut moved = None;
    hub.tamper(move |request, reply| {
        let redirect = |location: &str| Reply::new(307).header("location", location);
        match &*request.path {
            _ if request.header("authorization") != Some("Bearer secret") => Reply::new(401),
            _ if request.names(WEIGHTS) => redirect(&signed)
                .header("x-linked-etag", &reply.headers["etag"])
                .header("x-linked-size", reply.body.len()),
            _ if request.names("tokenizer.json") => {
                moved = Some(reply);
                redirect("../.././cache/x?from=http://a/b")
            }
            "/a/b/cache/x?from=http://a/b" => redirect("/last"),
            "/last" => moved.take().unwrap(),
            _ => reply,
        }
    });
    assert_gives(hub.embed("").env("HF_TOKEN", "secret"), 0);
    let [request] = &storage.take_requests()[..] else {
        panic!("more than the GET")
    };
    assert_eq!(
        (&*request.path, request.header("authorization")),
        ("/blob?signature=secret", None)
    );
    assert!(hub.blob(WEIGHTS).exists());
}

#[test]
fn a_bad_redirect_is_an_error_that_shows_no_secret() {
    let storage = Server::start(|_| Reply::new(403));
    let cases = [
        (
            format!("{}/blob?signature=secret", storage.url),
            "127.0.0.1 answered 403",
        ),
        (
            "file:///blob?signature=secret".into(),
            "URL for it is invalid",
        ),
        ("?signature=secret".into(), "redirected more than 20 times"),
    ];
    for (location, cause) in cases {
        let hub = Hub::start(FULL);
        hub.tamper(
            move |request, reply| match request.path.contains("tokenizer.json") {
                true => Reply::new(302).header("location", &location),
                false => reply,
            },
        );
        let (code, _, stderr) = run(hub.embed("").env("HF_TOKEN", "secret"));
        assert!(
            code == Some(1) && stderr.contains(cause) && !stderr.contains("secret"),
            "{stderr}"
        );
    }
}
