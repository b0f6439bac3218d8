//! The types that a file declares.

use super::proto::{ContainerTypeProto, DimensionProto, TypeProto};
use std::fmt;
use tensorport_runtime::DType;

/// A tensor's element type, by ONNX's number for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ElementType(pub i32);

const DTYPES: [(i32, DType); 13] = [
    (1, DType::F32),
    (2, DType::U8),
    (3, DType::I8),
    (4, DType::U16),
    (5, DType::I16),
    (6, DType::I32),
    (7, DType::I64),
    (9, DType::Bool),
    (10, DType::F16),
    (11, DType::F64),
    (12, DType::U32),
    (13, DType::U64),
    (16, DType::BF16),
];

impl ElementType {
    pub const UINT4: Self = Self(21);
    pub const INT4: Self = Self(22);
    pub const UINT2: Self = Self(25);
    pub const INT2: Self = Self(26);

    /// ONNX's number for `dtype`.
    pub fn of(dtype: DType) -> Self {
        let entry = DTYPES.iter().find(|entry| entry.1 == dtype);
        Self(entry.map_or(0, |entry| entry.0))
    }

    /// `None` for a type that tensors lack.
    pub fn dtype(self) -> Option<DType> {
        let entry = DTYPES.iter().find(|entry| entry.0 == self.0);
        entry.map(|entry| entry.1)
    }

    /// The dtype that an initialiser of this type loads as. Packed integers are widened to a byte.
    pub fn unpacked(self) -> Option<DType> {
        match self {
            Self::UINT4 | Self::UINT2 => Some(DType::U8),
            Self::INT4 | Self::INT2 => Some(DType::I8),
            _ => self.dtype(),
        }
    }

    /// The bits that an element takes in a file, if the type can be loaded.
    pub fn bits(self) -> Option<usize> {
        match self {
            Self::UINT4 | Self::INT4 => Some(4),
            Self::UINT2 | Self::INT2 => Some(2),
            _ => Some(self.dtype()?.bytes_for(8)),
        }
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match (self.dtype(), self.0) {
            (Some(dtype), _) => dtype.name(),
            (_, 0) => "undefined",
            (_, 8) => "string",
            (_, 14) => "complex64",
            (_, 15) => "complex128",
            (_, 17) => "float8e4m3fn",
            (_, 18) => "float8e4m3fnuz",
            (_, 19) => "float8e5m2",
            (_, 20) => "float8e5m2fnuz",
            (_, 21) => "uint4",
            (_, 22) => "int4",
            (_, 23) => "float4e2m1",
            (_, 24) => "float8e8m0",
            (_, 25) => "uint2",
            (_, 26) => "int2",
            (_, 27) => "float6e2m3",
            (_, 28) => "float6e3m2",
            (_, number) => return write!(f, "element type {number}"),
        })
    }
}

/// The declared type of a graph's input or output.
#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    /// A tensor, whose rank is unknown if it has no `dims`.
    Tensor {
        element: ElementType,
        dims: Option<Vec<Size>>,
    },
    Sequence(Box<Type>),
    Optional(Box<Type>),
    Map,
    /// Nothing is declared, as is usual in a subgraph.
    Unknown,
}

/// The declared size of an axis.
#[derive(Clone, Debug, PartialEq)]
pub enum Size {
    Fixed(usize),
    /// Any text, such as `batch` or `past_sequence_length + 1`.
    Named(String),
    Unknown,
}

impl Type {
    pub(super) fn new(proto: Option<&TypeProto>) -> Self {
        let inner = |of: &ContainerTypeProto| Box::new(Self::new(of.elem_type.as_ref()));
        let Some(proto) = proto else {
            return Self::Unknown;
        };
        if let Some(tensor) = &proto.tensor_type {
            let shape = tensor.shape.as_ref();
            Self::Tensor {
                element: ElementType(tensor.elem_type),
                dims: shape.map(|shape| shape.dim.iter().map(Size::new).collect()),
            }
        } else if let Some(sequence) = &proto.sequence_type {
            Self::Sequence(inner(sequence))
        } else if let Some(optional) = &proto.optional_type {
            Self::Optional(inner(optional))
        } else if proto.map_type.is_some() {
            Self::Map
        } else {
            Self::Unknown
        }
    }

    /// The element type of the tensor, or of the tensors inside.
    pub fn element(&self) -> Option<ElementType> {
        match self {
            Self::Tensor { element, .. } => Some(*element),
            Self::Sequence(inner) | Self::Optional(inner) => inner.element(),
            Self::Map | Self::Unknown => None,
        }
    }
}

impl Size {
    /// Some exporters write -1 for a size that varies.
    fn new(proto: &DimensionProto) -> Self {
        match proto.dim_value.map(usize::try_from) {
            Some(Ok(size)) => Self::Fixed(size),
            _ if proto.dim_param.is_empty() => Self::Unknown,
            _ => Self::Named(proto.dim_param.clone()),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor { element, dims } => {
                let Some(dims) = dims else {
                    return write!(f, "{element}[..]");
                };
                let dims: Vec<_> = dims.iter().map(ToString::to_string).collect();
                write!(f, "{element}[{}]", dims.join(", "))
            }
            Self::Sequence(inner) => write!(f, "sequence of {inner}"),
            Self::Optional(inner) => write!(f, "optional {inner}"),
            Self::Map => f.write_str("map"),
            Self::Unknown => f.write_str("any type"),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Named(name) => name.fmt(f),
            Self::Unknown => f.write_str("?"),
        }
    }
}
