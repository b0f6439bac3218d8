//! `tensorport quantize`

use crate::support::{assert_fails, json_of, succeeds};
use crate::tiny::Tiny;
use std::collections::BTreeSet;
use std::fs;
use tensorport::{DType, Device, safetensors};
use tensorport_gguf::{Gguf, TensorInfo};
use tensorport_models::{ModelFiles, Weights};

/// As a share of the length of `expected`.
fn distance(found: &[f32], expected: &[f32]) -> f32 {
    let squares = found.iter().zip(expected).map(|(a, b)| (a - b).powi(2));
    (squares.sum::<f32>() / expected.iter().map(|it| it * it).sum::<f32>()).sqrt()
}

#[test]
fn a_quantised_file_tokenises_and_answers_as_its_checkpoint_does() {
    let (tiny, cpu) = (Tiny::new(), Device::open("cpu").unwrap());
    let ask = |model: &str| {
        let words = format!("generate --model {model} --chat --max-tokens 1 --logits out crabé");
        let output = json_of(&mut tiny.run(&words));
        let saved = safetensors::load(tiny.0.path().join("out"), &cpu).unwrap();
        let logits = saved["logits"].to_vec::<f32>().unwrap();
        (output["prompt_tokens"].clone(), logits)
    };
    let (tokens, logits) = ask("model");
    succeeds(&mut tiny.run("quantize model tiny.gguf --type q8_0"));
    let (found_tokens, found) = ask("tiny.gguf");
    assert_eq!(found_tokens, tokens);
    assert!(distance(&found, &logits) < 0.03);
}

#[test]
fn four_bits_lose_no_more_than_rounding_must() {
    let (tiny, cpu) = (Tiny::new(), Device::open("cpu").unwrap());
    // Each file replaces the one before it.
    let [fine, coarse @ ..] = ["Q8_0", "Q4_0", "Q4_K_M"].map(|kind| {
        succeeds(&mut tiny.run(&format!("quantize model out --type {kind}")));
        let files = ModelFiles::gguf(tiny.0.path().join("out"));
        let weights = Weights::open(&files, DType::F32, &cpu).unwrap();
        let values = |it: &TensorInfo| {
            weights
                .get(it.name(), it.shape())
                .unwrap()
                .to_vec()
                .unwrap()
        };
        Vec::from_iter(
            files
                .as_gguf()
                .unwrap()
                .unwrap()
                .tensors()
                .iter()
                .map(values),
        )
    });
    for (found, expected) in coarse.iter().flat_map(|it| it.iter().zip(&fine)) {
        // Rounding uniform weights to 15 steps is off by a fifteenth.
        assert!(distance(found, expected) < 0.07);
    }
}

#[test]
fn each_tensor_gets_the_type_that_llama_quantize_gives_it() {
    let names = "token_embd output blk.0.attn_v blk.1.attn_v blk.0.ffn_down blk.1.ffn_down";
    for (width, hidden, kind, expected) in [
        (256, 256, "Q4_K_M", "Q4_K Q6_K Q4_K Q6_K Q4_K Q6_K"),
        (256, 96, "Q4_K_M", "Q4_K Q6_K Q4_K Q6_K Q5_0 Q8_0"),
        (64, 40, "Q4_K_M", "Q5_0 Q8_0 Q5_0 Q8_0 F16 F16"),
        (256, 96, "Q4_0", "Q4_0 Q6_K Q4_0 Q4_0 Q4_0 Q4_0"),
        (64, 40, "Q8_0", "Q8_0 Q8_0 Q8_0 Q8_0 F16 F16"),
    ] {
        let tiny = Tiny::with(width, hidden, |_| ());
        let output = json_of(&mut tiny.run(&format!("quantize model out --type {kind}")));
        assert_eq!(output["tensors"]["F32"], 5);
        let gguf = Gguf::open(tiny.0.path().join("out")).unwrap();
        let type_of = |name| {
            gguf.tensor(&format!("{name}.weight"))
                .unwrap()
                .tensor_type()
        };
        let types = Vec::from_iter(names.split(' ').map(|name| type_of(name).to_string()));
        assert_eq!(types.join(" "), expected);
    }
}

#[test]
fn a_failure_leaves_every_file_as_it_was() {
    let tiny = Tiny::with(32, 32, |weights| {
        let last = weights
            .get_mut("model.layers.1.mlp.up_proj.weight")
            .unwrap();
        *last = last.mul(f32::NAN).unwrap();
    });
    let sound = Tiny::with(32, 32, |_| ());
    succeeds(
        sound
            .run("quantize model")
            .arg(tiny.0.path().join("old.gguf")),
    );
    let contents = || {
        let folders = ["", "model"].map(|it| fs::read_dir(tiny.0.path().join(it)).unwrap());
        let paths = folders.into_iter().flatten().map(|it| it.unwrap().path());
        BTreeSet::from_iter(paths.map(|path| (fs::read(&path).ok(), path)))
    };
    let before = contents();
    for (words, cause) in [
        (
            "model new.gguf",
            "`blk.1.ffn_up.weight`: it holds the weight NaN",
        ),
        ("model old.gguf", "NaN"),
        ("model model/model.safetensors", "it exists, and is no GGUF"),
        ("model model", "it exists, and is no GGUF"),
        ("model absent/new.gguf", "cannot be written"),
        ("old.gguf old.gguf", "a GGUF file already"),
        ("model new.gguf --type Q3", "Q8_0, Q4_0 or Q4_K_M"),
    ] {
        assert_fails(&mut tiny.run(&format!("quantize {words}")), cause);
        assert!(contents() == before, "{words}");
    }
}
