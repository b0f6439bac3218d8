//! What the cache holds, and what becomes of an entry that is spoiled.

use super::mock::{COMMITS, DIALECTS, FILES, FULL, Hub, MINIMAL, assert_gives, etag};
use super::model::{POOLING, WEIGHTS, write};
use crate::support::assert_fails;
use serde_json::json;
use std::fs;

#[test]
fn the_cache_has_the_layout_of_pythons_client() {
    let hub = Hub::start(FULL);
    hub.assert_works();
    assert_eq!(
        fs::read_to_string(hub.cached("refs/main")).unwrap(),
        COMMITS[0]
    );
    for (name, bytes) in &FILES[0] {
        assert_eq!(&fs::read(hub.entry("snapshots", name)).unwrap(), bytes);
    }
    #[cfg(unix)]
    assert_eq!(
        fs::read_link(hub.entry("snapshots", POOLING)).unwrap(),
        *format!("../../../blobs/{}", etag(POOLING, &FILES[0][POOLING]))
    );
}

#[test]
fn a_snapshot_with_pythons_listing_serves_offline() {
    let (hub, mut files) = (Hub::start(FULL), json!({}));
    for (&name, bytes) in &FILES[0] {
        write(&hub.entry("snapshots", name), bytes);
        files[name] = json!({"size": bytes.len(), "blob_id": etag("", bytes)});
    }
    files[WEIGHTS]["lfs_sha256"] = etag(WEIGHTS, &FILES[0][WEIGHTS]).into();
    let listing = json!({"format_version": 1, "files": files});
    write(
        &hub.cached(&format!("trees/{}.json", COMMITS[0])),
        listing.to_string(),
    );
    write(&hub.cached("refs/main"), COMMITS[0]);
    assert_gives(&mut hub.offline(), 0);
}

#[test]
fn a_spoiled_entry_is_an_error_offline_and_is_fetched_again_online() {
    let faults: [fn(&mut Vec<u8>); 3] = [
        |bytes| *bytes = br#"{"error": "Too many requests"}"#.into(),
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| *bytes.last_mut().unwrap() ^= 1,
    ];
    for dialect in [FULL, MINIMAL] {
        for copies in ["0", "1"] {
            let hub = Hub::start(dialect);
            let mend = || assert_gives(hub.embed("").env("HF_HUB_DISABLE_SYMLINKS", copies), 0);
            mend();
            for (file, fault) in [POOLING, WEIGHTS, WEIGHTS].into_iter().zip(faults) {
                let mut bytes = FILES[0][file].clone();
                fault(&mut bytes);
                fs::write(hub.entry("snapshots", file), bytes).unwrap();
                assert_fails(&mut hub.offline(), &format!("{file} is spoiled"));
                mend();
                assert_eq!(
                    fs::read(hub.entry("snapshots", file)).unwrap(),
                    FILES[0][file]
                );
            }
        }
    }
}

#[cfg(unix)]
#[test]
fn what_another_client_spoiled_is_found() {
    for dialect in DIALECTS {
        let hub = Hub::start(dialect);
        hub.assert_works();
        for ours in [".tensorport", ".no_exist"] {
            let _ = fs::remove_dir_all(hub.cached(ours));
        }
        fs::write(hub.blob(POOLING), r#"{"error": "Too many requests"}"#).unwrap();
        fs::remove_file(hub.blob("tokenizer.json")).unwrap();
        hub.server.take_requests();
        hub.assert_works();
        assert!(hub.take_ranges(WEIGHTS).is_empty());
        assert_eq!(fs::read(hub.blob(POOLING)).unwrap(), FILES[0][POOLING]);
    }
}

#[test]
fn copies_of_unknown_origin_are_checked_against_the_hub() {
    for dialect in [FULL, MINIMAL] {
        let hub = Hub::start(dialect);
        write(&hub.cached("refs/main"), COMMITS[0]);
        FILES[0]
            .iter()
            .for_each(|(name, bytes)| write(&hub.entry("snapshots", name), bytes));
        write(
            &hub.entry("snapshots", POOLING),
            r#"{"error": "Too many requests"}"#,
        );
        hub.assert_works();
        assert!(hub.take_ranges(WEIGHTS).is_empty());
    }
}

#[test]
fn a_spoiled_ref_or_listing_is_fetched_again() {
    let hub = Hub::start(FULL);
    hub.assert_works();
    for path in [hub.cached("refs/main"), hub.listing()] {
        let sound = fs::read(&path).unwrap();
        fs::write(&path, "").unwrap();
        hub.assert_works();
        assert_eq!(fs::read(&path).unwrap(), sound);
    }
}

#[test]
fn a_file_that_has_not_changed_is_not_hashed_again() {
    let hub = Hub::start(FULL);
    hub.assert_works();
    // The other commit's weights, passed off as unchanged, show that no hash was taken.
    let path = hub.entry("snapshots", WEIGHTS);
    let modified = fs::metadata(&path).unwrap().modified().unwrap();
    fs::write(&path, &FILES[1][WEIGHTS]).unwrap();
    fs::File::options()
        .write(true)
        .open(&path)
        .unwrap()
        .set_modified(modified)
        .unwrap();
    assert_gives(&mut hub.embed(""), 1);
}

#[test]
fn without_symlinks_a_file_is_stored_once() {
    let hub = Hub::start(FULL);
    assert_gives(hub.embed("").env("HF_HUB_DISABLE_SYMLINKS", "1"), 0);
    assert!(!hub.entry("snapshots", WEIGHTS).is_symlink());
    assert_eq!(fs::read_dir(hub.cached("blobs")).unwrap().count(), 0);
}

#[test]
fn an_opaque_etag_neither_names_a_path_nor_joins_two_files() {
    let hub = Hub::start(MINIMAL);
    hub.tamper(|_, reply| reply.header("etag", r#"W/"../outside""#));
    hub.assert_works();
    assert!(!hub.cached("outside").exists());
    fs::write(hub.entry("snapshots", POOLING), "{}").unwrap();
    hub.assert_works();
}

#[test]
fn a_commit_that_is_no_folders_name_is_refused() {
    let hub = Hub::start(MINIMAL);
    hub.tamper(|_, reply| reply.header("x-repo-commit", "../outside"));
    assert_fails(&mut hub.embed(""), "names no valid commit");
    assert!(!hub.cached("").exists());
}

#[test]
fn a_cache_that_cannot_be_written_is_named() {
    let hub = Hub::start(FULL);
    write(&hub.home.path().join("hub"), "a file in the folder's place");
    assert_fails(&mut hub.embed(""), hub.home.path().to_str().unwrap());
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error_at_once() {
    let hub = Hub::start(FULL);
    fs::create_dir_all(hub.cached("blobs")).unwrap();
    std::os::unix::fs::symlink("/dev/full", hub.blob(WEIGHTS).with_extension("incomplete"))
        .unwrap();
    assert_fails(&mut hub.embed(""), ".incomplete: No space left on device");
    assert_eq!(hub.take_ranges(WEIGHTS).len(), 1);
    assert!(!hub.blob(WEIGHTS).exists());
}
