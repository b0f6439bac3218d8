//! Weights to bytes, and back through each format's layout.

use tensorport::BlockFormat::{self, *};
use tensorport_gguf::{EncodeError, TensorType, encode};

/// Each format, with the error that it should stay under, as a share of the weights' deviation.
const ERRORS: [(BlockFormat, f32); 10] = [
    (Q8_0, 0.0056),
    (Q6_K, 0.0185),
    (Q5_K, 0.037),
    (Q5_1, 0.039),
    (Q5_0, 0.044),
    (Q4_K, 0.072),
    (Q4_1, 0.080),
    (Q4_0, 0.087),
    (Q3_K, 0.155),
    (Q2_K, 0.30),
];

/// Nearly normal weights, more than two threads' pieces of them.
fn normal() -> Vec<f32> {
    let mut state = 1u64;
    let mut uniform = move || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
        (state >> 40) as f32 / (1 << 24) as f32 - 0.5
    };
    Vec::from_iter((0..150 * 256).map(|_| (0..12).map(|_| uniform()).sum()))
}

fn round_trip(weights: &[f32], format: BlockFormat) -> Vec<f32> {
    let bytes = encode(weights, format.into()).unwrap();
    assert_eq!(Some(bytes.len()), format.row_bytes(weights.len()));
    let mut found = vec![f32::NAN; weights.len()];
    format.layout().dequantize(&bytes, &mut found);
    found
}

fn relative_error(weights: &[f32], format: BlockFormat) -> f32 {
    let pairs = round_trip(weights, format).into_iter().zip(weights);
    let error: f32 = pairs.map(|(found, it)| (found - it).powi(2)).sum();
    (error / weights.iter().map(|it| it * it).sum::<f32>()).sqrt()
}

#[test]
fn each_format_loses_no_more_than_its_bits_must() {
    for (format, allowed) in ERRORS {
        for deviation in [0.02, 1000.0] {
            let weights = Vec::from_iter(normal().iter().map(|it| it * deviation));
            let error = relative_error(&weights, format);
            assert!(error < allowed, "{format}: {error}");
        }
    }
}

#[test]
fn flat_lopsided_and_tiny_blocks_come_back() {
    for (format, allowed) in ERRORS {
        for tiny in [0.0, 1e-20, -1e-42] {
            assert_eq!(round_trip(&[tiny; 256], format), [0.0; 256], "{format}");
        }
        let mut spike = [0.0; 256];
        spike[77] = -65504.0;
        let ramp = std::array::from_fn(|i| -1.0 - i as f32 / 256.0);
        for weights in [[0.3; 256], [-0.3; 256], spike, ramp] {
            let error = relative_error(&weights, format);
            assert!(error < allowed, "{format}, {}: {error}", weights[77]);
        }
    }
}

#[test]
fn floats_are_stored_as_they_are() {
    let half = encode(&[1.0, -2.0], TensorType::F16);
    assert_eq!(half, Ok(vec![0, 0x3c, 0, 0xc0]));
    let single = encode(&[1e30], TensorType::F32);
    assert_eq!(single, Ok(1e30f32.to_le_bytes().into()));
}

#[test]
fn what_cannot_be_stored_is_refused() {
    let (q4, table) = (Q4_K.into(), IQ4_NL.into());
    for (weight, tensor_type) in [
        (f32::NAN, q4),
        (-7e4, q4),
        (7e4, TensorType::F16),
        (f32::INFINITY, TensorType::F32),
    ] {
        let result = encode(&[weight; 256], tensor_type);
        assert!(matches!(result, Err(EncodeError::Weight(..))), "{weight}");
    }
    assert_eq!(encode(&[0.0; 32], q4), Err(EncodeError::Length(32, q4)));
    assert_eq!(encode(&[0.0; 32], table), Err(EncodeError::Type(table)));
}
