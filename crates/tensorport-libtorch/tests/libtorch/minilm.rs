//! MiniLM gives PyTorch's embeddings, with no trip to the host.

use serde_json::{Value, from_value};
use tensorport_conformance::{DeviceOptions, open_or_skip};
use tensorport_models::{Embedder, ModelFiles};
use tensorport_runtime::DType;

#[test]
fn minilm_runs_in_strict_mode() {
    let path = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../tensorport-models/tests/data/minilm.json"
    );
    let mut reference: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let texts: Vec<String> = from_value(reference["texts"].take()).unwrap();
    let expected: Vec<Vec<f32>> = from_value(reference["embeddings"].take()).unwrap();
    let folder = std::env::var_os("TENSORPORT_MINILM");
    let files = ModelFiles::folder(folder.expect("TENSORPORT_MINILM names the model's folder"));

    let names = ["libtorch-cpu", "libtorch-cuda", "libtorch-mps"];
    for device in names
        .into_iter()
        .filter_map(|name| open_or_skip(name, &DeviceOptions::new()))
    {
        device.set_strict(true);
        for dtype in [DType::F32, DType::F16, DType::BF16] {
            let found = Embedder::load(&files, dtype, &device)
                .unwrap()
                .embed(&texts)
                .unwrap();
            assert_eq!(found.concat().len(), expected.concat().len());
            for (found, expected) in found.iter().zip(&expected) {
                let mut pairs = found.iter().zip(expected);
                let cosine: f32 = pairs.clone().map(|(a, b)| a * b).sum();
                assert!(
                    (0.999..1.0001).contains(&cosine),
                    "{cosine} in {dtype} on {device}"
                );
                assert!(
                    dtype.is_half() || pairs.all(|(a, b)| (a - b).abs() <= 1e-4),
                    "{found:?}"
                );
            }
        }
    }
}
