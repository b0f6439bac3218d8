//! The plugin as an application meets it. `tests/models/outside.rs` runs these tests.

use abacus as _;
use tensorport_conformance::assert_conforms;
use tensorport_models::{Bert, BertConfig, Llama, LlamaConfig, ModelFiles, Weights};
use tensorport_ndarray as _;
use tensorport_runtime::{DType, Device, DeviceOptions, Error, Result, Tensor, compile};

#[test]
fn it_conforms_with_no_help_from_the_host() {
    let report = assert_conforms("abacus:1", &DeviceOptions::new()).unwrap();
    assert!(
        report
            .ops
            .values()
            .all(|op| op.route != tensorport_conformance::Route::Host)
    );
}

#[test]
fn auto_picks_it_over_the_cpu() -> Result<()> {
    assert_eq!(Device::auto()?.to_string(), "abacus:0");
    Ok(())
}

#[test]
fn its_two_cards_keep_their_tensors_apart() -> Result<()> {
    let (first, second) = (Device::open("abacus:0")?, Device::open("abacus:1")?);
    let x = Tensor::from_slice(&[1, 2, 3], [3], &first)?;
    let moved = x.to_device(&second)?;
    assert_eq!(moved.mul(2)?.to_vec::<i32>()?, [2, 4, 6]);
    assert!(matches!(x.add(&moved), Err(Error::DeviceMismatch { .. })));
    assert!(matches!(
        Device::open("abacus:2"),
        Err(Error::Unavailable { .. })
    ));
    Ok(())
}

#[test]
fn its_option_limits_its_memory() -> Result<()> {
    let device = Device::open_with("abacus", &DeviceOptions::new().with("cells", 1000))?;
    let upload = |len| Tensor::from_slice(&vec![0u8; len], [len], &device);
    assert!(matches!(upload(2000), Err(Error::OutOfMemory { .. })));
    assert_eq!(upload(500)?.to_vec::<u8>()?, [0; 500]);
    let misspelt = Device::open_with("abacus", &DeviceOptions::new().with("cell", 1000));
    assert!(matches!(misspelt, Err(Error::Parse { .. })));
    Ok(())
}

/// The model's folder, and each text's tokens beside PyTorch's embedding.
type Expected = (String, Vec<(Vec<i32>, Vec<f32>)>);

#[test]
fn it_runs_minilm_in_strict_mode() -> Result<(), Box<dyn std::error::Error>> {
    let (folder, texts): Expected = serde_json::from_slice(&std::fs::read("minilm.json")?)?;
    let (files, device) = (ModelFiles::folder(folder), Device::auto()?);
    device.set_strict(true);
    let bert = Bert::new(
        &BertConfig::read(&files)?,
        &Weights::open(&files, DType::F32, &device)?,
    )?;
    let embed = compile(move |tokens| {
        let total = bert.forward(&tokens[0], None)?.sum(1)?;
        Ok(vec![total.div(total.square()?.sum_keepdim(-1)?.sqrt()?)?])
    });
    assert!(!texts.is_empty());
    for (tokens, expected) in texts {
        let tokens = Tensor::from_slice(&tokens, [1, tokens.len()], &device)?;
        let found = embed.call([tokens])?[0].to_vec::<f32>()?;
        assert_close(&found, &expected);
    }
    Ok(())
}

#[test]
fn it_runs_a_quantized_gguf_file_in_strict_mode() -> Result<(), Box<dyn std::error::Error>> {
    let (steps, expected): (Vec<Vec<u32>>, Vec<f32>) =
        serde_json::from_slice(&std::fs::read("llama.json")?)?;
    let (files, device) = (ModelFiles::gguf("quantized.gguf"), Device::auto()?);
    device.set_strict(true);
    let llama = Llama::new(
        &LlamaConfig::read(&files)?,
        &Weights::open(&files, DType::F32, &device)?,
    )?;
    let (mut cache, mut found) = (llama.cache(8)?, Vec::new());
    for tokens in steps {
        found.extend(llama.forward(&mut cache, &tokens)?.to_vec::<f32>()?);
    }
    assert_close(&found, &expected);
    Ok(())
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32]) {
    assert!(!found.is_empty() && found.len() == expected.len());
    for (found, expected) in found.iter().zip(expected) {
        assert!(
            (found - expected).abs() <= 1e-4,
            "{found} is not {expected}"
        );
    }
}
