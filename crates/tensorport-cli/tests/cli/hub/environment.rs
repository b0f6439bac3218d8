//! The variables that Python's client reads.

use super::mock::{FULL, Hub, assert_gives};
use super::model::write;
use super::server::{Reply, Server};
use crate::support::{assert_fails, succeeds};
use std::net::TcpListener;
use std::process::Command;

type Variables<'a> = &'a [(&'a str, &'a str)];

/// `embed` for a user whose home is the hub's temporary folder.
fn at_home(hub: &Hub, variables: Variables<'_>) -> Command {
    let mut command = hub.embed("");
    command
        .env_remove("HF_HOME")
        .env("HOME", hub.home.path())
        .env("USERPROFILE", hub.home.path());
    command.envs(variables.iter().copied());
    command
}

#[test]
fn the_cache_is_where_pythons_client_has_it() {
    let cases: [(Variables<'_>, &str); 6] = [
        (&[("HF_HOME", "")], ".cache/huggingface/hub"),
        (&[("XDG_CACHE_HOME", "~/x")], "x/huggingface/hub"),
        (
            &[("XDG_CACHE_HOME", "~/x"), ("HF_HOME", "$HOME/h")],
            "h/hub",
        ),
        (
            &[("HF_HOME", "~/h"), ("HUGGINGFACE_HUB_CACHE", "${HOME}/old")],
            "old",
        ),
        (
            &[
                ("HUGGINGFACE_HUB_CACHE", "~/old"),
                ("HF_HUB_CACHE", "~/new"),
            ],
            "new",
        ),
        (&[("HF_HUB_CACHE", "~/$NOT_A_VARIABLE")], "$NOT_A_VARIABLE"),
    ];
    for (variables, folder) in cases {
        let hub = Hub::start(FULL);
        assert_gives(&mut at_home(&hub, variables), 0);
        assert!(
            hub.home.path().join(folder).join("models--a--b").is_dir(),
            "{variables:?}"
        );
    }
}

#[test]
fn the_token_is_found_as_pythons_client_finds_it() {
    let hub = Hub::start(FULL);
    write(&hub.home.path().join(".cache/huggingface/token"), "saved\n");
    write(&hub.home.path().join("other"), "\u{feff}other\r\n");
    hub.tamper(|_, _| Reply::new(401));
    let cases: [(Variables<'_>, _); 8] = [
        (&[], Some("Bearer saved")),
        (&[("HF_HOME", "~/h")], None),
        (&[("HF_TOKEN_PATH", "~/other")], Some("Bearer other")),
        (
            &[("HF_TOKEN", ""), ("HUGGING_FACE_HUB_TOKEN", "old")],
            Some("Bearer old"),
        ),
        (
            &[("HF_TOKEN", " new\n"), ("HUGGING_FACE_HUB_TOKEN", "old")],
            Some("Bearer new"),
        ),
        (
            &[
                ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "True"),
                ("HF_TOKEN", "new"),
            ],
            None,
        ),
        (
            &[("HF_HUB_DISABLE_IMPLICIT_TOKEN", "0")],
            Some("Bearer saved"),
        ),
        (&[("HF_HUB_CACHE", "~/elsewhere")], Some("Bearer saved")),
    ];
    for (variables, expected) in cases {
        assert_fails(&mut at_home(&hub, variables), "answered 401");
        let requests = hub.server.take_requests();
        assert_eq!(
            requests[0].header("authorization"),
            expected,
            "{variables:?}"
        );
    }
}

#[test]
fn offline_no_request_is_made() {
    let hub = Hub::start(FULL);
    for variable in [("HF_HUB_OFFLINE", "Yes"), ("TRANSFORMERS_OFFLINE", "1")] {
        assert_fails(&mut at_home(&hub, &[variable]), variable.0);
    }
    assert_eq!(hub.server.take_requests(), []);
    assert_gives(
        &mut at_home(
            &hub,
            &[("HF_HUB_OFFLINE", "0"), ("TRANSFORMERS_OFFLINE", "1")],
        ),
        0,
    );
}

#[test]
fn a_setting_that_is_wrong_is_named() {
    let hub = Hub::start(FULL);
    let cases = [
        (
            "HF_ENDPOINT",
            "a.mirror",
            "HF_ENDPOINT is not an http or https URL",
        ),
        (
            "HF_HUB_ETAG_TIMEOUT",
            "soon",
            "HF_HUB_ETAG_TIMEOUT is not a whole number",
        ),
        ("HF_TOKEN", "two\nlines", "the token is not one line"),
        (
            "HF_HUB_USER_AGENT_ORIGIN",
            "a\r\nb: c",
            "HF_HUB_USER_AGENT_ORIGIN is not one line",
        ),
    ];
    for (variable, value, cause) in cases {
        assert_fails(hub.embed("").env(variable, value), cause);
    }
}

#[test]
fn the_other_settings_are_obeyed() {
    let hub = Hub::start(FULL);
    let variables = [
        ("HF_ENDPOINT", &*format!("{}/", hub.server.url)),
        ("HF_HUB_ETAG_TIMEOUT", &u64::MAX.to_string()),
        ("HF_HUB_DOWNLOAD_TIMEOUT", "0"),
        ("HF_HUB_DISABLE_XET", "1"),
        ("HF_HUB_DISABLE_PROGRESS_BARS", "1"),
        ("HF_HUB_USER_AGENT_ORIGIN", "partner"),
    ];
    assert!(
        !succeeds(&mut at_home(&hub, &variables))
            .1
            .contains("Downloading")
    );
    assert!(hub.server.take_requests()[0].headers["user-agent"].ends_with("; origin/partner"));
    assert!(
        succeeds(&mut hub.embed(""))
            .1
            .contains("Downloading config.json")
    );
}

#[test]
fn a_head_that_gets_no_answer_times_out() {
    let hub = Hub::start(FULL);
    let (silent, mut once) = (TcpListener::bind("127.0.0.1:0").unwrap(), 0..1);
    let location = format!("http://{}", silent.local_addr().unwrap());
    hub.tamper(move |_, reply| match once.next() {
        Some(_) => Reply::new(307).header("location", &location),
        None => reply,
    });
    let (_, stderr) = succeeds(hub.embed("").env("HF_HUB_ETAG_TIMEOUT", "1"));
    assert!(stderr.contains("does not answer: timed out"), "{stderr}");
}

#[test]
fn a_proxy_serves_its_own_scheme_but_for_the_hosts_that_are_excepted() {
    let hub = Hub::start(FULL);
    let proxy = Server::start(|_| Reply::new(400));
    assert_gives(hub.embed("--update").env("HTTPS_PROXY", &proxy.url), 0);
    assert_gives(
        hub.embed("--update")
            .env("HTTP_PROXY", &proxy.url)
            .env("NO_PROXY", "127.0.0.1"),
        0,
    );
    assert_eq!(proxy.take_requests(), []);
    assert_fails(hub.embed("--update").env("HTTP_PROXY", &proxy.url), "400");
    assert!(!proxy.take_requests().is_empty());
}
