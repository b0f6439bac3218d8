//! MiniLM gives PyTorch's embeddings, with no trip to the host.

use crate::candle;
use serde_json::{Value, from_value};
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
    let files = ModelFiles::hub(reference["model"].as_str().unwrap()).unwrap();

    let device = candle();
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
                "the cosine is {cosine} in {dtype}"
            );
            assert!(
                dtype.is_half() || pairs.all(|(a, b)| (a - b).abs() <= 1e-4),
                "{found:?}"
            );
        }
    }
}
