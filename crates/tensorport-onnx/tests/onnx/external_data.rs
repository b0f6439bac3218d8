//! Models on disk, and their data in other files.

use crate::bad_files::{assert_refused, constant_of, holding};
use crate::text::{counting, cpu, file, initializer, numbers};
use std::fs;
use std::path::Path;
use tempfile::tempdir;
use tensorport_onnx::file::external_files;
use tensorport_onnx::file::proto::{EXTERNAL, StringStringEntryProto, TensorProto};
use tensorport_onnx::{Error, Model};
use tensorport_runtime::Result;

/// Enough to be mapped.
const COUNT: usize = 20_000;

fn model(entries: &[(&str, &str)]) -> Vec<u8> {
    let entry = |&(key, value): &(&str, &str)| StringStringEntryProto {
        key: key.into(),
        value: value.into(),
    };
    let tensor = TensorProto {
        data_type: 1,
        dims: vec![COUNT as i64],
        data_location: EXTERNAL,
        external_data: entries.iter().map(entry).collect(),
        ..Default::default()
    };
    file(holding(tensor), 21)
}

fn write(path: &Path, contents: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}

fn data() -> Vec<u8> {
    counting(&[COUNT]).to_bytes().unwrap()
}

fn open(folder: &Path, entries: &[(&str, &str)]) -> Result<Model, Error> {
    write(&folder.join("model.onnx"), model(entries));
    Model::open(folder.join("model.onnx"), &cpu())
}

#[track_caller]
fn assert_loaded(model: Result<Model, Error>) {
    assert!(numbers(&constant_of(model).unwrap()) == numbers(&counting(&[COUNT])));
}

#[test]
fn a_model_owes_its_own_file_nothing_once_it_is_open() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    write(
        &path,
        file(holding(initializer("", &counting(&[COUNT]))), 21),
    );
    let model = Model::open(&path, &cpu());
    write(&path, "");
    assert_loaded(model);
}

#[test]
fn data_is_read_at_any_offset() {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    for offset in [0, 3, 4096] {
        write(
            &folder.join("weights/w"),
            [vec![9; offset], data(), vec![9]].concat(),
        );
        let offset = offset.to_string();
        assert_loaded(open(
            folder,
            &[("location", "./weights/w"), ("offset", &offset)],
        ));
    }
    let files = external_files(&folder.join("model.onnx")).unwrap();
    assert_eq!(Vec::from_iter(files), ["./weights/w"]);
}

#[test]
fn data_that_is_absent_short_or_outside_is_refused() {
    let root = tempdir().unwrap();
    let (folder, outside) = (&root.path().join("model"), root.path().join("outside"));
    write(&outside, data());
    write(&folder.join("w"), data());
    write(
        &folder.join("pointer"),
        "version https://git-lfs.github.com/spec/v1\n",
    );
    let huge = u64::MAX.to_string();
    let cases: [(&[_], _); 9] = [
        (&[], "no location"),
        (&[("location", "absent")], "`absent`: cannot be read"),
        (&[("location", "pointer")], "Git LFS pointer"),
        (&[("location", "../outside")], "inside the model's folder"),
        (
            &[("location", outside.to_str().unwrap())],
            "inside the model's folder",
        ),
        (&[("location", "w"), ("offset", "1")], "truncated"),
        (&[("location", "w"), ("offset", &huge)], "truncated"),
        (
            &[("location", "w"), ("offset", "-1")],
            "offset of its external data is `-1`",
        ),
        (&[("location", "w"), ("length", "8")], "needs 80000 bytes"),
    ];
    for (entries, cause) in cases {
        assert_refused(open(folder, entries), cause);
    }
    let in_memory = Model::from_bytes(model(&[("location", "w")]), &cpu());
    assert_refused(in_memory, "opened from its file");
}

#[cfg(unix)]
#[test]
fn links_may_lead_to_the_hubs_blobs_but_nowhere_else() {
    use std::os::unix::fs::symlink;
    let cache = tempdir().unwrap();
    let cache = cache.path();
    let folder = cache.join("models--a--b/snapshots/commit/onnx");
    fs::create_dir_all(&folder).unwrap();
    write(
        &cache.join("models--a--b/blobs/m"),
        model(&[("location", "w")]),
    );
    symlink("../../../blobs/m", folder.join("model.onnx")).unwrap();
    let linked_to = |target: &str| {
        write(&cache.join(target), data());
        let _ = fs::remove_file(folder.join("w"));
        symlink(Path::new("../../../..").join(target), folder.join("w")).unwrap();
        Model::open(folder.join("model.onnx"), &cpu())
    };
    assert_loaded(linked_to("models--a--b/blobs/w"));
    assert_loaded(linked_to("blobs/ab/shared"));
    assert_refused(linked_to("token"), "leads out of the model's folder");
    assert_refused(
        linked_to("models--c--d/blobs/w"),
        "leads out of the model's folder",
    );
}
