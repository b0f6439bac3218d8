//! Tensors that are a file's pages behave as any others do.

use crate::devices;
use std::path::PathBuf;
use tempfile::TempDir;
use tensorport::file::DataFile;
use tensorport::safetensors::{self, Reader};
use tensorport::{DType, Device, DeviceOptions, Error, Result, Tensor, compile};

const SIDE: usize = 256;
const BYTES: usize = SIDE * SIDE * 4;

fn cpu() -> Device {
    Device::open_with("cpu", &DeviceOptions::new()).unwrap()
}

fn values() -> Vec<f32> {
    Vec::from_iter((0..SIDE * SIDE).map(|at| (at % 13) as f32))
}

fn saved() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("w.safetensors");
    let weight = Tensor::from_slice(&values(), [SIDE, SIDE], &cpu()).unwrap();
    safetensors::save(&path, [("w", weight)]).unwrap();
    (folder, path)
}

#[test]
fn an_update_copies_and_leaves_the_file_alone() -> Result<()> {
    let (_folder, path) = saved();
    let reader = Reader::map(&path)?;
    let clear = |x: Tensor| {
        let row = Tensor::zeros([1, SIDE], DType::F32, x.device())?;
        x.slice_scatter(&row, 0, 0..1, 1)
    };
    let mut expected = values();
    expected[..SIDE].fill(0.0);
    for device in devices() {
        let compiled = compile(move |mut x| Ok(vec![clear(x.remove(0))?]));
        assert_eq!(
            clear(reader.load("w", &device)?)?.to_vec::<f32>()?,
            expected
        );
        for _ in 0..3 {
            let cleared = compiled.call([reader.load("w", &device)?])?;
            assert_eq!(cleared[0].to_vec::<f32>()?, expected);
        }
        assert_eq!(reader.load("w", &device)?.to_vec::<f32>()?, values());
    }
    Ok(())
}

#[test]
fn a_mapped_tensor_is_counted_and_capped_but_never_pooled() -> Result<()> {
    let ((_folder, path), device) = (saved(), cpu());
    let reader = Reader::map(&path)?;
    let weight = reader.load("w", &device)?;
    assert_eq!(device.memory().live, BYTES);
    drop(weight);
    assert_eq!((device.memory().live, device.memory().cached), (0, 0));
    device.set_memory_limit(Some(BYTES - 1));
    assert!(matches!(
        reader.load("w", &device),
        Err(Error::OutOfMemory { .. })
    ));
    Ok(())
}

#[cfg(target_os = "linux")]
#[test]
fn packing_a_weight_unmaps_it() -> Result<()> {
    let ((_folder, path), device) = (saved(), cpu());
    let is_mapped = || {
        let mappings = std::fs::read_to_string("/proc/self/maps").unwrap();
        mappings.contains(path.canonicalize().unwrap().to_str().unwrap())
    };
    let weight = Reader::map(&path)?.load("w", &device)?;
    let x = Tensor::ones([32, SIDE], DType::F32, &device)?;
    let expected = x.linear(&weight, None)?.to_vec::<f32>()?;
    assert!(is_mapped());
    let layer = compile(move |x| Ok(vec![x[0].linear(&weight, None)?]));
    assert_eq!(layer.call([x])?[0].to_vec::<f32>()?, expected);
    assert!(!is_mapped());
    Ok(())
}

#[test]
fn a_tensor_outlives_a_save_over_its_file() -> Result<()> {
    let ((_folder, path), device) = (saved(), cpu());
    let mapped = Reader::map(&path)?.load("w", &device)?;
    let saving = safetensors::save(&path, [("w", mapped.neg()?)]);
    // Windows keeps a mapped file from being replaced.
    assert!(saving.is_ok() || cfg!(windows));
    assert_eq!(mapped.to_vec::<f32>()?, values());
    Ok(())
}

#[test]
fn a_file_that_shrinks_harms_no_copy_and_fails_a_later_load() -> Result<()> {
    let ((_folder, path), device) = (saved(), cpu());
    let (copies, reader) = (safetensors::load(&path, &device)?, Reader::map(&path)?);
    std::fs::write(&path, "short").unwrap();
    assert_eq!(copies["w"].to_vec::<f32>()?, values());
    let error = reader.load("w", &device).unwrap_err().to_string();
    assert!(
        error.contains("cannot read `w`: the file ends at byte 5"),
        "{error}"
    );
    Ok(())
}

#[test]
fn unaligned_elements_and_loose_bools_are_copied() -> Result<()> {
    let ((_folder, path), device) = (saved(), cpu());
    let bytes = tensorport::plugin::as_bytes(&values()).to_vec();
    std::fs::write(&path, [&[7], &bytes[..]].concat()).unwrap();
    let file = DataFile::map(&path).unwrap();
    let load = |len, dtype| file.tensor("w", 1, vec![len], dtype).load(&device);
    assert_eq!(
        load(SIDE * SIDE, DType::F32)?.add(0.0)?.to_vec::<f32>()?,
        values()
    );
    let flags = Vec::from_iter(bytes.iter().map(|&byte| byte.min(1)));
    assert_eq!(
        load(BYTES, DType::Bool)?
            .to_dtype(DType::U8)?
            .to_vec::<u8>()?,
        flags
    );
    Ok(())
}
