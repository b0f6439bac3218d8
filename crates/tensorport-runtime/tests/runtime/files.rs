//! Safetensors files, good and bad.

use crate::support::{floats, plain, tensor};
use tensorport_runtime::safetensors::{Reader, load, save};
use tensorport_runtime::{DType, Error, Result, Tensor};

fn file(header: &str, data: &[u8]) -> Vec<u8> {
    [
        &(header.len() as u64).to_le_bytes(),
        header.as_bytes(),
        data,
    ]
    .concat()
}

#[test]
fn every_dtype_and_layout_round_trips() -> Result<()> {
    let (device, folder) = (plain(), tempfile::tempdir().unwrap());
    let values = tensor(&[0i32, 1, 2, 3, 4, 5], &[2, 3], &device);
    let mut saved = vec![
        ("empty".to_string(), values.narrow(1, 0, 0)?),
        ("scalar".into(), values.max(..)?),
    ];
    for dtype in DType::ALL {
        saved.push((dtype.to_string(), values.to_dtype(*dtype)?.t()?));
    }
    let path = folder.path().join("all.safetensors");
    save(&path, saved.clone())?;
    let loaded = load(&path, &device)?;
    assert_eq!(loaded.len(), saved.len());
    for (name, tensor) in saved {
        assert_eq!(
            (loaded[&name].fact(), loaded[&name].to_bytes()?),
            (tensor.fact(), tensor.to_bytes()?)
        );
    }
    let bytes = std::fs::read(path).unwrap();
    assert_eq!(
        safetensors::SafeTensors::deserialize(&bytes)
            .unwrap()
            .tensor("i8")
            .unwrap()
            .data(),
        [0, 3, 1, 4, 2, 5]
    );
    Ok(())
}

#[test]
fn what_python_saved_loads_and_is_saved_again_byte_for_byte() -> Result<()> {
    let theirs = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/data/every_dtype.safetensors"
    );
    let (device, folder) = (plain(), tempfile::tempdir().unwrap());
    let (loaded, values) = (
        load(theirs, &device)?,
        tensor(&[0, 1, 2, 3, 100, 127], &[2, 3], &device),
    );
    for dtype in DType::ALL {
        let found = loaded
            .values()
            .find(|tensor| tensor.dtype() == *dtype)
            .unwrap();
        assert_eq!(found.shape(), [2, 3]);
        assert_eq!(found.to_bytes()?, values.to_dtype(*dtype)?.to_bytes()?);
    }
    let ours = folder.path().join("ours.safetensors");
    save(&ours, &loaded)?;
    assert_eq!(std::fs::read(ours).unwrap(), std::fs::read(theirs).unwrap());
    Ok(())
}

#[test]
fn a_large_tensor_is_loaded_and_converted_in_pieces() -> Result<()> {
    let (source, folder) = (plain(), tempfile::tempdir().unwrap());
    let path = folder.path().join("large.safetensors");
    for shape in [&[1 << 20][..], &[1021, 13, 79]] {
        let values = Vec::from_iter((0..shape.iter().product()).map(|at: usize| at as i32));
        let saved = tensor(&values, shape, &source);
        save(&path, [("x", &saved)])?;
        let (reader, device) = (Reader::open(&path)?, plain());
        let narrow = reader.load_with("x", &device, |piece, _| piece.to_dtype(DType::I16))?;
        assert_eq!(narrow.to_bytes()?, saved.to_dtype(DType::I16)?.to_bytes()?);
        assert!(
            device.memory().peak < 3 * values.len(),
            "{:?}",
            device.memory()
        );

        let loaded = reader.load("x", &device)?;
        assert_eq!(
            (loaded.device_fact()?, loaded.to_vec()?),
            (saved.device_fact()?, values)
        );
    }
    Ok(())
}

#[test]
fn a_failed_save_keeps_the_old_file() -> Result<()> {
    let (device, folder) = (plain(), tempfile::tempdir().unwrap());
    let (path, x) = (
        folder.path().join("x.safetensors"),
        tensor(&[1f32], &[1], &device),
    );
    save(&path, [("x", &x)])?;
    assert!(matches!(
        save(&path, [("x", x.broadcast_to([1 << 56])?)]),
        Err(Error::OutOfMemory { .. })
    ));
    assert_eq!(
        save(&path, [("x", &x), ("x", &x)]).unwrap_err().to_string(),
        "save: the name `x` is taken"
    );
    assert_eq!(floats(&load(&path, &device)?["x"]), [1.]);
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
    Ok(())
}

#[test]
fn a_bad_file_is_named_with_its_fault() {
    let entry = |dtype: &str, shape: &str, end: u64| {
        format!(r#"{{"x":{{"dtype":"{dtype}","shape":{shape},"data_offsets":[0,{end}]}}}}"#)
    };
    let cases = [
        (Vec::new(), "it has only 0 bytes"),
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n".to_vec(),
            "it is a Git LFS pointer",
        ),
        (
            b"<!DOCTYPE html><html>".to_vec(),
            "it is no safetensors file",
        ),
        (
            file(&entry("F32", "[2]", 8), &[])[..20].to_vec(),
            "it is truncated",
        ),
        (file(&entry("F32", "[2]", 8), &[0; 5]), "it is truncated"),
        (
            file(&entry("U8", "[1099511627776]", 1 << 40), &[0; 5]),
            "it is truncated",
        ),
        (
            file(&entry("F32", "[2]", 8), &[0; 9]),
            "its header leaves 1 bytes unexplained",
        ),
        (
            file(&entry("F32", "[3]", 8), &[0; 8]),
            "its header is invalid",
        ),
        (file(&entry("F8_E4M3", "[1]", 1), &[0]), "`x` is F8_E4M3"),
        (file("{}", &[]), "it has no tensor `x`"),
    ];
    for (bytes, cause) in cases {
        let result: Result<Tensor> =
            Reader::from_bytes("w.safetensors", &bytes).and_then(|it| it.load("x", &plain()));
        let message = result.unwrap_err().to_string();
        assert!(
            message.starts_with(&format!("w.safetensors: {cause}")),
            "{message}"
        );
    }
}

#[test]
fn any_byte_but_zero_is_true() -> Result<()> {
    let bytes = file(
        r#"{"x":{"dtype":"BOOL","shape":[3],"data_offsets":[0,3]}}"#,
        &[0, 1, 255],
    );
    assert_eq!(
        Reader::from_bytes("w", &bytes)?
            .load("x", &plain())?
            .to_bytes()?,
        [0, 1, 1]
    );
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_private_file_stays_private_when_it_is_replaced() -> Result<()> {
    use std::os::unix::fs::PermissionsExt;
    let file = tempfile::NamedTempFile::new().unwrap();
    save(file.path(), [("x", tensor(&[1f32], &[1], &plain()))])?;
    assert_eq!(
        std::fs::metadata(file.path()).unwrap().permissions().mode() & 0o777,
        0o600
    );
    Ok(())
}
