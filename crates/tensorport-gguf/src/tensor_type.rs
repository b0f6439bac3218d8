//! ggml's types of tensors, and the numbers by which a file names them.

use std::fmt;
use tensorport_runtime::BlockFormat::{self, *};
use tensorport_runtime::DType;

/// How a tensor's values are stored. It prints as ggml's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "each float is the dtype of that name")]
pub enum TensorType {
    F32,
    F16,
    BF16,
    /// Rows of blocks.
    Quantized(BlockFormat),
    /// A type that can be listed and measured, but not loaded.
    Unsupported(UnsupportedType),
}

/// One of ggml's types that tensorport has no kernels for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct UnsupportedType {
    name: &'static str,
    block: [usize; 2],
}

const fn unsupported(name: &'static str, len: usize, bytes: usize) -> TensorType {
    let block = [len, bytes];
    TensorType::Unsupported(UnsupportedType { name, block })
}

const TYPES: &[(u32, TensorType)] = &[
    (0, TensorType::F32),
    (1, TensorType::F16),
    (2, TensorType::Quantized(Q4_0)),
    (3, TensorType::Quantized(Q4_1)),
    (4, unsupported("Q4_2", 16, 10)),
    (5, unsupported("Q4_3", 16, 12)),
    (6, TensorType::Quantized(Q5_0)),
    (7, TensorType::Quantized(Q5_1)),
    (8, TensorType::Quantized(Q8_0)),
    (9, unsupported("Q8_1", 32, 36)),
    (10, TensorType::Quantized(Q2_K)),
    (11, TensorType::Quantized(Q3_K)),
    (12, TensorType::Quantized(Q4_K)),
    (13, TensorType::Quantized(Q5_K)),
    (14, TensorType::Quantized(Q6_K)),
    (15, unsupported("Q8_K", 256, 292)),
    (16, unsupported("IQ2_XXS", 256, 66)),
    (17, unsupported("IQ2_XS", 256, 74)),
    (18, unsupported("IQ3_XXS", 256, 98)),
    (19, unsupported("IQ1_S", 256, 50)),
    (20, TensorType::Quantized(IQ4_NL)),
    (21, unsupported("IQ3_S", 256, 110)),
    (22, unsupported("IQ2_S", 256, 82)),
    (23, TensorType::Quantized(IQ4_XS)),
    (24, unsupported("I8", 1, 1)),
    (25, unsupported("I16", 1, 2)),
    (26, unsupported("I32", 1, 4)),
    (27, unsupported("I64", 1, 8)),
    (28, unsupported("F64", 1, 8)),
    (29, unsupported("IQ1_M", 256, 56)),
    (30, TensorType::BF16),
    (31, unsupported("Q4_0_4_4", 32, 18)),
    (32, unsupported("Q4_0_4_8", 32, 18)),
    (33, unsupported("Q4_0_8_8", 32, 18)),
    (34, unsupported("TQ1_0", 256, 54)),
    (35, unsupported("TQ2_0", 256, 66)),
    (36, unsupported("IQ4_NL_4_4", 32, 18)),
    (37, unsupported("IQ4_NL_4_8", 32, 18)),
    (38, unsupported("IQ4_NL_8_8", 32, 18)),
    (39, TensorType::Quantized(MXFP4)),
    (40, unsupported("NVFP4", 64, 36)),
    (41, unsupported("Q1_0", 128, 18)),
    (42, unsupported("Q2_0", 64, 18)),
    (43, unsupported("F8_E4M3", 1, 1)),
];

impl TensorType {
    /// The type that has this number in a file, if ggml defines one.
    pub fn from_id(id: u32) -> Option<Self> {
        TYPES.iter().find(|it| it.0 == id).map(|it| it.1)
    }

    /// Its number in a file, if it has one.
    pub fn id(self) -> Option<u32> {
        TYPES.iter().find(|it| it.1 == self).map(|it| it.0)
    }

    /// The dtype of a float.
    pub fn dtype(self) -> Option<DType> {
        match self {
            Self::F32 => Some(DType::F32),
            Self::F16 => Some(DType::F16),
            Self::BF16 => Some(DType::BF16),
            Self::Quantized(_) | Self::Unsupported(_) => None,
        }
    }

    /// The format of a quantised type that is supported.
    pub fn format(self) -> Option<BlockFormat> {
        match self {
            Self::Quantized(format) => Some(format),
            _ => None,
        }
    }

    /// The values in a block, and its bytes.
    pub(crate) fn block(self) -> [usize; 2] {
        match self {
            Self::F32 => [1, 4],
            Self::F16 | Self::BF16 => [1, 2],
            Self::Quantized(format) => [format.layout().len, format.layout().bytes],
            Self::Unsupported(other) => other.block,
        }
    }

    pub(crate) fn supported_names() -> String {
        let formats = BlockFormat::ALL.iter().map(|&it| Self::Quantized(it));
        let all = [Self::F32, Self::F16, Self::BF16]
            .into_iter()
            .chain(formats);
        Vec::from_iter(all.map(|it| it.to_string())).join(", ")
    }
}

impl From<BlockFormat> for TensorType {
    fn from(format: BlockFormat) -> Self {
        Self::Quantized(format)
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::F32 => f.pad("F32"),
            Self::F16 => f.pad("F16"),
            Self::BF16 => f.pad("BF16"),
            Self::Quantized(format) => format.fmt(f),
            Self::Unsupported(other) => f.pad(other.name),
        }
    }
}
