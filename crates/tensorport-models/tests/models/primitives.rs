//! A plugin with only the six primitives runs a quantised GGUF file.

use crate::support::{assert_close, cpu, pattern};
use std::{fs::File, path::Path};
use tempfile::TempDir;
use tensorport::BlockFormat::{self, *};
use tensorport::{DType, Device};
use tensorport_gguf::{TensorInfo, TensorType, Value, Writer, encode};
use tensorport_models::{Llama, LlamaConfig, ModelFiles, Weights};

/// A prompt, and one more token.
const STEPS: [&[u32]; 2] = [&[3, 14, 15, 9, 26], &[5]];

/// One layer. The table is also the head.
const TENSORS: [(&str, &[usize], Option<BlockFormat>); 11] = [
    ("token_embd", &[40, 256], Some(Q6_K)),
    ("blk.0.attn_norm", &[256], None),
    ("blk.0.attn_q", &[64, 256], Some(Q4_K)),
    ("blk.0.attn_k", &[32, 256], Some(Q2_K)),
    ("blk.0.attn_v", &[32, 256], Some(Q5_K)),
    ("blk.0.attn_output", &[256, 64], Some(Q8_0)),
    ("blk.0.ffn_norm", &[256], None),
    ("blk.0.ffn_gate", &[96, 256], Some(Q3_K)),
    ("blk.0.ffn_up", &[96, 256], Some(Q4_0)),
    ("blk.0.ffn_down", &[256, 96], Some(Q5_1)),
    ("output_norm", &[256], None),
];

/// Writes a quantised Llama, or the floats that its blocks stand for.
fn save(path: &Path, is_quantized: bool) {
    let metadata: [(_, Value); 9] = [
        ("general.architecture", "llama".into()),
        ("llama.block_count", 1u32.into()),
        ("llama.context_length", 16u32.into()),
        ("llama.embedding_length", 256u32.into()),
        ("llama.feed_forward_length", 96u32.into()),
        ("llama.attention.head_count", 2u32.into()),
        ("llama.attention.head_count_kv", 1u32.into()),
        ("llama.attention.key_length", 32u32.into()),
        ("llama.attention.layer_norm_rms_epsilon", 1e-5f32.into()),
    ];
    let tensors = TENSORS.map(|(name, shape, format)| {
        let stored = format
            .filter(|_| is_quantized)
            .map_or(TensorType::F32, Into::into);
        TensorInfo::new(format!("{name}.weight"), shape, stored).unwrap()
    });
    let metadata = metadata.map(|(key, value)| (key.into(), value));
    let mut writer = Writer::new(File::create(path).unwrap(), &metadata, &tensors).unwrap();
    for (seed, (_, shape, format)) in (0..).zip(TENSORS) {
        let centre = if format.is_some() { 0.0 } else { 1.0 };
        let numbers = pattern(shape.iter().product(), seed, 1009);
        let mut weights = Vec::from_iter(numbers.map(|it| centre + (it as f32 - 504.0) / 4096.0));
        let blocks = format.map(|format| {
            let blocks = encode(&weights, format.into()).unwrap();
            format.layout().dequantize(&blocks, &mut weights);
            blocks
        });
        let floats = || encode(&weights, TensorType::F32).unwrap();
        writer
            .write(&blocks.filter(|_| is_quantized).unwrap_or_else(floats))
            .unwrap();
    }
    writer.finish().unwrap();
}

fn logits(path: &Path, device: &Device) -> Vec<f32> {
    let files = ModelFiles::gguf(path);
    let weights = Weights::open(&files, DType::F32, device).unwrap();
    let llama = Llama::new(&LlamaConfig::read(&files).unwrap(), &weights).unwrap();
    let mut cache = llama.cache(8).unwrap();
    STEPS
        .map(|tokens| {
            llama
                .forward(&mut cache, tokens)
                .unwrap()
                .to_vec::<f32>()
                .unwrap()
        })
        .concat()
}

#[test]
fn plugins_with_only_the_primitives_run_a_quantized_file_in_strict_mode() {
    let folder = TempDir::new().unwrap();
    let [quantized, floats] = ["quantized.gguf", "floats.gguf"].map(|it| folder.path().join(it));
    save(&quantized, true);
    save(&floats, false);
    let expected = logits(&floats, &cpu());
    assert!(expected.iter().any(|logit| logit.abs() > 1.0));
    for name in ["ndarray", "abacus"] {
        let device = Device::open_with(name, &Default::default()).unwrap();
        device.set_strict(true);
        assert_close(&logits(&quantized, &device), &expected, 1e-4);
    }
}
