//! Models in several files.

use crate::support::{assert_holds, cause, info, keys, write};
use std::fs;
use std::path::PathBuf;
use tempfile::TempDir;
use tensorport_gguf::{Cause, Gguf, TensorInfo, TensorType};

fn tensors(names: &[&str]) -> Vec<TensorInfo> {
    Vec::from_iter(names.iter().map(|name| info(name, &[4], TensorType::F32)))
}

fn part(index: u16, count: u16, total: i32, names: &[&str]) -> Vec<u8> {
    let mut metadata = keys([
        ("split.no", index.into()),
        ("split.count", count.into()),
        ("split.tensors.count", total.into()),
    ]);
    if index == 0 {
        metadata.push(("general.name".into(), "tiny".into()));
    }
    write(&metadata, &tensors(names))
}

/// Three parts, of which the first has only metadata.
fn saved() -> (TempDir, [PathBuf; 3]) {
    let folder = tempfile::tempdir().unwrap();
    let paths = [1, 2, 3].map(|it| folder.path().join(format!("m-0000{it}-of-00003.gguf")));
    for (index, names) in [&[][..], &["a", "b"], &["c"]].iter().enumerate() {
        fs::write(&paths[index], part(index as u16, 3, 3, names)).unwrap();
    }
    (folder, paths)
}

#[test]
fn any_part_opens_the_whole_model() {
    let (_folder, paths) = saved();
    let contents = paths.each_ref().map(|path| fs::read(path).unwrap());
    for path in &paths {
        let find = |name: &_| Some(&contents[paths.iter().position(|it| it == name)?][..]);
        for gguf in [Gguf::open(path), Gguf::from_parts(path, find)].map(Result::unwrap) {
            assert_eq!(gguf.require("general.name"), Ok("tiny"));
            assert_eq!(Vec::from_iter(gguf.paths()), paths);
            assert_holds(&gguf, &tensors(&["a", "b", "c"]));
        }
    }
}

#[test]
fn a_merged_model_is_whole() {
    let bytes = part(0, 0, 1, &["a"]);
    assert_holds(
        &Gguf::from_bytes("m.gguf", &bytes).unwrap(),
        &tensors(&["a"]),
    );
}

#[test]
fn a_missing_or_foreign_part_is_named() {
    let (folder, [first, second, third]) = saved();
    for (bytes, expected) in [
        (
            part(1, 3, 3, &["c"]),
            "it is part 2 of 3 of 3 tensors, not part 3",
        ),
        (part(2, 4, 3, &["c"]), "it is part 3 of 4"),
        (part(2, 3, 9, &["c"]), "of 9 tensors"),
        (part(2, 3, 3, &["a"]), "`a` appears twice"),
        (part(2, 3, 3, &[]), "they hold 2 tensors, and it says 3"),
        (write(&[], &tensors(&["c"])), "it is a whole model"),
    ] {
        fs::write(&third, bytes).unwrap();
        let cause = cause(Gguf::open(&first));
        assert!(
            matches!(&cause, Cause::MismatchedPart(it) if it.contains(expected)),
            "{cause}"
        );
    }
    let renamed = folder.path().join("m.gguf");
    fs::rename(&second, &renamed).unwrap();
    let missing = format!("{}: part 2 of 3 of the model is missing", second.display());
    assert_eq!(Gguf::open(&first).unwrap_err().to_string(), missing);
    let message = cause(Gguf::open(renamed)).to_string();
    assert!(
        message.ends_with("must end in -00002-of-00003.gguf"),
        "{message}"
    );
}
