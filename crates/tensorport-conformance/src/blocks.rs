//! Quantised weights on the host: random blocks, and the floats that they stand for.

use crate::array::{Array, replaced};
use crate::random::Random;
use crate::value::Value;
use tensorport_core::quant::{BlockLayout, Scale};
use tensorport_core::{BlockFormat, DType, f16};

/// The f32 weights of u8 `[.., bytes]`. The core's function defines them, and its own test holds
/// it to Python's `gguf`.
pub(crate) fn dequantize(bytes: &Array, format: BlockFormat) -> Array {
    let (layout, last) = (format.layout(), bytes.rank() - 1);
    let blocks = Vec::from_iter(bytes.items.iter().map(|byte| byte.int() as u8));
    let mut weights = vec![0.0; blocks.len() / layout.bytes * layout.len];
    layout.dequantize(&blocks, &mut weights);
    Array {
        dtype: DType::F32,
        shape: replaced(
            &bytes.shape,
            last,
            bytes.shape[last] / layout.bytes * layout.len,
        ),
        items: Vec::from_iter(weights.into_iter().map(|it| Value::Float(it.into()))),
    }
}

/// A block of random integers. Its scale and its minimum have either sign, and each gives weights
/// of up to `largest` or somewhat less.
pub(crate) fn random_block(layout: &BlockLayout, largest: f64, random: &mut Random) -> Vec<u8> {
    let mut block = Vec::from_iter((0..layout.bytes).map(|_| random.bits() as u8));
    let set = |block: &mut [u8], factors: [f64; 2]| {
        let fields = [Some(layout.scale), layout.min.map(Scale::F16)];
        for (field, value) in fields.into_iter().flatten().zip(factors) {
            match field {
                Scale::F16(at) => {
                    block[at..][..2].copy_from_slice(&f16::from_f64(value).to_le_bytes());
                }
                Scale::Exponent(at) => block[at] = (128.0 + value.abs().log2()) as u8,
            }
        }
    };
    let factors = [[1.0, 0.0], [0.0, 1.0]].map(|alone| {
        let mut weights = vec![0.0; layout.len];
        set(&mut block, alone);
        layout.dequantize(&block, &mut weights);
        let reach = weights.iter().fold(1f32, |most, it| most.max(it.abs()));
        random.pick(&[-largest, largest]) * random.between(0.25, 1.0) / f64::from(reach)
    });
    set(&mut block, factors);
    block
}
