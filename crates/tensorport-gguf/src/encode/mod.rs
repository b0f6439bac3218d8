//! From f32 weights to a tensor's bytes.

mod block;
mod fit;

use crate::tensor_type::TensorType;
use block::BlockEncoder;
use std::sync::{Mutex, PoisonError};
use std::thread;
use tensorport_runtime::{bf16, f16};

/// A thread takes this many weights at a time, which is whole blocks of any format.
const PIECE: usize = 1 << 14;

/// Why weights cannot be stored.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum EncodeError {
    /// A NaN, an infinity, or a weight that is too large for a type that is built on f16.
    #[error("it holds the weight {0}, which {1} cannot store")]
    Weight(f32, TensorType),

    /// So many weights are not whole blocks.
    #[error("its {0} weights are not whole blocks of {1}")]
    Length(usize, TensorType),

    /// A type that can only be read.
    #[error("{0} cannot be written")]
    Type(TensorType),
}

/// The bytes of `weights` as floats or in a format whose name starts with Q, worked out on every core.
///
/// A block with one scale is rounded to the nearest codes, as in llama.cpp. The groups of a K
/// format get their scales from a search.
///
/// ```
/// use tensorport::BlockFormat;
///
/// let bytes = tensorport_gguf::encode(&[0.25; 32], BlockFormat::Q4_0.into())?;
/// let mut weights = [0.0; 32];
/// BlockFormat::Q4_0.layout().dequantize(&bytes, &mut weights);
/// assert_eq!(weights, [0.25; 32]);
/// # Ok::<(), tensorport_gguf::EncodeError>(())
/// ```
pub fn encode(weights: &[f32], tensor_type: TensorType) -> Result<Vec<u8>, EncodeError> {
    let largest = match tensor_type {
        TensorType::F32 => f32::MAX,
        TensorType::BF16 => bf16::MAX.into(),
        _ => f16::MAX.into(),
    };
    if let Some(&weight) = weights.iter().find(|it| it.is_nan() || it.abs() > largest) {
        return Err(EncodeError::Weight(weight, tensor_type));
    }
    let floats = weights.iter().copied();
    match tensor_type {
        TensorType::F32 => Ok(floats.flat_map(f32::to_le_bytes).collect()),
        TensorType::F16 => Ok(floats
            .map(f16::from_f32)
            .flat_map(f16::to_le_bytes)
            .collect()),
        TensorType::BF16 => Ok(floats
            .map(bf16::from_f32)
            .flat_map(bf16::to_le_bytes)
            .collect()),
        _ => match tensor_type.format().and_then(BlockEncoder::new) {
            None => Err(EncodeError::Type(tensor_type)),
            Some(encoder) if weights.len().is_multiple_of(encoder.layout.len) => {
                Ok(encode_blocks(weights, &encoder))
            }
            Some(_) => Err(EncodeError::Length(weights.len(), tensor_type)),
        },
    }
}

fn encode_blocks(weights: &[f32], encoder: &BlockEncoder) -> Vec<u8> {
    let (len, size) = (encoder.layout.len, encoder.layout.bytes);
    let mut bytes = vec![0; weights.len() / len * size];
    let pieces = weights
        .chunks(PIECE)
        .zip(bytes.chunks_mut(PIECE / len * size));
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let (threads, pieces) = (cores.min(pieces.len()), Mutex::new(pieces));
    let next = || pieces.lock().unwrap_or_else(PoisonError::into_inner).next();
    let work = || {
        while let Some((weights, blocks)) = next() {
            for (weights, block) in weights.chunks(len).zip(blocks.chunks_mut(size)) {
                encoder.encode(weights, block);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads {
            // A thread that cannot start leaves its share to the others.
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    bytes
}
