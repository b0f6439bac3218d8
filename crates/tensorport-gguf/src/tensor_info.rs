//! What a header says of one tensor.

use crate::error::{Cause, Result, quoted};
use crate::tensor_type::TensorType;

/// ggml's limit.
pub(crate) const MAX_RANK: usize = 4;

/// A tensor's name, shape and type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorInfo {
    name: String,
    shape: Vec<usize>,
    tensor_type: TensorType,
    bytes: usize,
}

impl TensorInfo {
    /// `shape` is row-major, with at most four axes, and its rows are whole blocks.
    pub fn new(
        name: impl Into<String>,
        shape: impl Into<Vec<usize>>,
        tensor_type: TensorType,
    ) -> Result<Self, Cause> {
        let (name, shape) = (name.into(), shape.into());
        let refuse = |reason: &str| {
            let name = quoted(&name);
            Cause::Corrupt(format!("the tensor {name} has shape {shape:?}, {reason}"))
        };
        let [block_len, block_bytes] = tensor_type.block();
        if shape.len() > MAX_RANK {
            return Err(refuse("which has too many axes"));
        }
        if !shape.last().unwrap_or(&1).is_multiple_of(block_len) {
            return Err(refuse(&format!(
                "but {tensor_type} needs rows that are a multiple of {block_len}"
            )));
        }
        // An empty axis must not hide an overflow among the others.
        let mut sizes = shape.iter().map(|&size| size.max(1));
        let count = sizes.try_fold(1, usize::checked_mul);
        let bytes = count.and_then(|count| (count / block_len).checked_mul(block_bytes));
        let bytes = bytes.ok_or_else(|| refuse("which is too large"))?;
        Ok(Self {
            bytes: if shape.contains(&0) { 0 } else { bytes },
            name,
            shape,
            tensor_type,
        })
    }

    /// Its name, such as `blk.0.attn_q.weight`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its shape in row-major order, which is the reverse of ggml's.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// How its values are stored.
    pub fn tensor_type(&self) -> TensorType {
        self.tensor_type
    }

    /// The number of its values.
    pub fn numel(&self) -> usize {
        self.shape.iter().product()
    }

    /// The size of its data.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}
