//! Models that come from the hub.

use crate::support::{assert_fails, embed, json_of, succeeds};
use serde_json::json;
use std::net::TcpListener;
use tensorport_models::ModelFiles;

#[test]
fn a_cached_model_needs_no_network() {
    let hub = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", hub.local_addr().unwrap());
    let (listener, mut command) = (hub.try_clone().unwrap(), embed("text"));
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let (_, stderr) = succeeds(command.env("HF_ENDPOINT", &endpoint));
    assert!(!stderr.contains("warning"), "{stderr}");

    let empty = tempfile::tempdir().unwrap();
    command.env("HF_HUB_CACHE", empty.path()).env_remove("HF_HUB_OFFLINE");
    assert_fails(&mut command, "cannot download config.json of sentence-transformers/");
    assert_fails(command.env("HF_HUB_OFFLINE", "1"), "HF_HUB_OFFLINE is set");
}

#[test]
fn offline_a_cache_with_shards_serves_and_one_without_weights_does_not_guess() {
    let cache = tempfile::tempdir().unwrap();
    let (home, mut command) = (cache.path().join("models--a--b"), embed("--model a/b text"));
    command.env("HF_HUB_CACHE", cache.path()).env("HF_HUB_OFFLINE", "1");
    let snapshot = home.join("snapshots/0");
    [&snapshot, &home.join("refs")]
        .map(std::fs::create_dir_all)
        .into_iter()
        .for_each(Result::unwrap);
    std::fs::write(home.join("refs/main"), "0").unwrap();
    let minilm = ModelFiles::hub("sentence-transformers/all-MiniLM-L6-v2").unwrap();
    let copy =
        |from, to| std::fs::copy(minilm.path(from).unwrap().unwrap(), snapshot.join(to)).unwrap();
    copy("config.json", "config.json");
    copy("tokenizer.json", "tokenizer.json");
    assert_fails(&mut command, "cannot download sentence_bert_config.json");

    copy("model.safetensors", "only.safetensors");
    let index = json!({"weight_map": {"any": "only.safetensors"}}).to_string();
    std::fs::write(snapshot.join("model.safetensors.index.json"), index).unwrap();
    assert_eq!(json_of(&mut command), json_of(&mut embed("text")));
}
