//! Repositories of GGUF files, and the tags that pick among them.

use super::mock::{BARE, DIALECTS, FULL, Hub, MINIMAL};
use super::model::Files;
use crate::support::{assert_fails, json_of};
use serde_json::Value;
use std::process::Command;
use tensorport_gguf::{PartName, Writer};

const SPLIT: [&str; 2] = [
    "Q6_K/m-Q6_K-00001-of-00002.gguf",
    "Q6_K/m-Q6_K-00002-of-00002.gguf",
];
const MANY: [&str; 12] = [
    "imatrix-Q5_K_M.gguf",
    "m-BF16.gguf",
    "m-IQ4_XS.gguf",
    "m-Q4_0.gguf",
    "m-Q4_0_4_4.gguf",
    "m-UD-Q4_K_M.gguf",
    "m-UD-Q4_K_XL.gguf",
    "m-q4_k_m.gguf",
    "m.Q8_0.gguf",
    "mmproj-F16.gguf",
    SPLIT[0],
    SPLIT[1],
];

/// Files whose metadata gives their own name and their commit.
fn hub(dialect: super::mock::Dialect, names: &[&'static str]) -> Hub {
    let commit = |commit: u32| {
        let file = |&name: &&'static str| {
            let mut keys = vec![
                ("name".into(), name.into()),
                ("commit".into(), commit.into()),
            ];
            if let Some(part) = PartName::parse(name) {
                let split = [
                    ("no", part.number - 1),
                    ("count", part.count),
                    ("tensors.count", 0),
                ];
                keys.extend(split.map(|(key, it)| (format!("split.{key}"), (it as u16).into())));
            }
            (
                name,
                Writer::new(Vec::new(), &keys, &[])
                    .unwrap()
                    .finish()
                    .unwrap(),
            )
        };
        let mut files: Files = names.iter().map(file).collect();
        files.insert(".gitattributes", b"*.gguf filter=lfs".into());
        files
    };
    Hub::serving(dialect, [0, 1].map(commit))
}

fn inspect(hub: &Hub, rest: &str) -> Command {
    hub.command(&format!("inspect a/b{rest}"))
}

#[track_caller]
fn picked(command: &mut Command) -> Value {
    json_of(command)["metadata"]["name"].clone()
}

fn take_downloads(hub: &Hub) -> Vec<String> {
    let requests = hub.server.take_requests().into_iter();
    let gets = requests.filter(|it| it.method == "GET" && it.path.contains("/resolve/"));
    Vec::from_iter(gets.map(|it| it.path.splitn(6, '/').last().unwrap().into()))
}

#[test]
fn a_tag_downloads_its_model_alone_and_then_needs_no_request() {
    let hub = hub(FULL, &MANY);
    for (tag, files) in [
        (":Q4_K_M", &["m-q4_k_m.gguf"][..]),
        (":ud-q4_k_m", &["m-UD-Q4_K_M.gguf"]),
        (":Q4_K_XL", &["m-UD-Q4_K_XL.gguf"]),
        (":Q4_0", &["m-Q4_0.gguf"]),
        (":Q8_0", &["m.Q8_0.gguf"]),
        (":Q6_K", &SPLIT),
        (":m-BF16.gguf", &["m-BF16.gguf"]),
    ] {
        assert_eq!(picked(&mut inspect(&hub, tag)), files[0]);
        assert_eq!(take_downloads(&hub), files);
        assert_eq!(picked(&mut inspect(&hub, tag)), files[0]);
        assert_eq!(hub.server.take_requests(), []);
    }
    assert_eq!(picked(&mut inspect(&hub, "")), "m-q4_k_m.gguf");
}

#[test]
fn tags_pick_among_the_names_that_publishers_use() {
    let names = [
        "UD-Q8_K_XL/m-UD-Q8_K_XL-00001-of-00001.gguf",
        "owner_m-Q8_0/owner_m-Q8_0-00001-of-00001.gguf",
        "owner_m-Q6_K.gguf",
        "owner_m-Q6_K_L.gguf",
        "m.i1-Q4_K_S.gguf",
        "m-Imatrix-Q5_0.gguf",
        "owner_m-bf16.gguf",
        "mmproj-owner_m-bf16.gguf",
        "owner_m-imatrix.gguf",
    ];
    let hub = hub(FULL, &names);
    let tags = [
        ":UD-Q8_K_XL",
        "",
        ":Q6_K",
        ":Q6_K_L",
        ":Q4_K_S",
        ":Q5_0",
        ":BF16",
    ];
    for (tag, name) in tags.into_iter().zip(names) {
        assert_eq!(picked(&mut inspect(&hub, tag)), name);
    }
}

#[test]
fn a_tag_that_picks_nothing_lists_those_that_do() {
    let hub = hub(FULL, &MANY);
    let tags = "only BF16, IQ4_XS, Q4_0, Q4_0_4_4, Q4_K_XL, Q6_K, Q8_0, UD-Q4_K_M, q4_k_m";
    for tag in [":F16", ":Q4_K", ":Q4_XS", ":Q5_K_M", ":.*"] {
        assert_fails(&mut inspect(&hub, tag), tags);
    }
    assert_fails(&mut inspect(&hub, ":other.gguf"), "no such file");
    for tag in [":", ":../m.gguf"] {
        assert_fails(&mut inspect(&hub, tag), "nor a model id");
    }
    assert_fails(&mut inspect(&Hub::start(FULL), ":Q8_0"), "no GGUF model");
    assert_eq!(take_downloads(&hub), [""; 0]);
}

#[test]
fn a_choice_between_models_is_never_guessed() {
    let hub = hub(FULL, &["large-Q4_0.gguf", "small-Q4_0.gguf"]);
    assert_fails(
        &mut inspect(&hub, ":Q4_0"),
        "large-Q4_0.gguf, small-Q4_0.gguf",
    );
    assert_fails(&mut inspect(&hub, ""), "add one of its tags");
    assert_eq!(picked(&mut inspect(&hub, ":small")), "small-Q4_0.gguf");
}

#[test]
fn the_only_model_needs_no_tag_and_is_not_downloaded_to_be_refused() {
    let hub = hub(FULL, &["m-Q2_K.gguf", "mmproj-F16.gguf"]);
    assert_fails(&mut hub.embed(""), "it is a GGUF model");
    assert_eq!(take_downloads(&hub), [""; 0]);
    assert_eq!(picked(&mut inspect(&hub, "")), "m-Q2_K.gguf");
}

#[test]
fn a_missing_part_is_named() {
    assert_fails(&mut inspect(&hub(FULL, &SPLIT[..1]), ":Q6_K"), SPLIT[1]);
}

#[test]
fn a_whole_name_works_on_any_mirror_and_a_cached_model_offline() {
    for dialect in DIALECTS {
        let hub = hub(dialect, &MANY);
        assert_eq!(
            picked(&mut inspect(&hub, &format!(":{}", SPLIT[1]))),
            SPLIT[0]
        );
        hub.server.take_requests();
        assert_eq!(
            picked(inspect(&hub, ":q6_k").env("HF_HUB_OFFLINE", "1")),
            SPLIT[0]
        );
        assert_fails(inspect(&hub, ":Q8_0").env("HF_HUB_OFFLINE", "1"), "cache");
        assert_eq!(hub.server.take_requests(), []);
    }
    for dialect in [MINIMAL, BARE] {
        assert_fails(&mut inspect(&hub(dialect, &MANY), ":Q8_0"), "whole name");
    }
}

#[test]
fn a_tag_follows_revisions_and_updates() {
    let hub = hub(FULL, &MANY);
    let commit = |rest| json_of(&mut inspect(&hub, rest))["metadata"]["commit"].clone();
    assert_eq!(
        [commit(":Q8_0"), commit(":Q8_0 --revision refs/pr/1")],
        [0, 1]
    );
    hub.move_main();
    assert_eq!([":Q8_0", ":Q8_0 --update", ":Q8_0"].map(commit), [0, 1, 1]);
}
