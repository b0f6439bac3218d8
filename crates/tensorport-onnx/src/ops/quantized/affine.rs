//! Integers that stand for `(code - zero) × scale`, and the ops that make and expand them.

use crate::file::ElementType;
use crate::node::Node;
use crate::ops::{index::gather, view::resolve_axis};
use crate::value::invalid;
use tensorport_runtime::{BlockFormat, DType, Dim, QuantizedTensor, Result, Tensor, guard};

/// So many products of two bytes have a sum that f32 holds exactly.
pub(super) const EXACT_TERMS: usize = (1 << f32::MANTISSA_DIGITS) / (255 * 255);

/// Scales and zero points: one of each, one for each index of an axis, or one for each block of it.
#[derive(Clone)]
pub(super) struct Affine {
    pub scale: Tensor,
    pub zero: Option<Tensor>,
    pub axis: i64,
    /// 0 unless there are blocks.
    pub block: usize,
    /// The one scale and zero point, if the host knows them. As numbers they take none of a fused
    /// kernel's few inputs.
    pub known: Option<(f32, f32)>,
}

/// Codes, and what they stand for.
#[derive(Clone)]
pub(super) struct Quantized {
    pub codes: Tensor,
    pub affine: Affine,
}

impl Affine {
    /// A scale at this input and a zero point at the next. If there are several, `axis` has them.
    pub fn at(node: &Node, scale: usize, axis: i64) -> Result<Self> {
        let number = |input| node.scalar(input).map(|it| it.get::<f32>());
        let zero = if node.has_input(scale + 1) {
            number(scale + 1)
        } else {
            Some(0.0)
        };
        Ok(Self {
            known: number(scale).zip(zero),
            scale: node.tensor(scale)?,
            zero: node.optional_tensor(scale + 1)?,
            axis,
            block: 0,
        })
    }

    /// As [`at`](Self::at), along what the attributes with this prefix say.
    fn described(node: &Node, scale: usize, prefix: &str) -> Result<Self> {
        Ok(Self {
            block: node.attribute_or(&format!("{prefix}block_size"), 0)?,
            ..Self::at(node, scale, node.attribute_or(&format!("{prefix}axis"), 1)?)?
        })
    }

    pub fn is_per_tensor(&self) -> bool {
        is_single(&self.scale) && self.zero.as_ref().is_none_or(is_single)
    }

    /// The codes of `x`, which are of the type `element`.
    pub fn quantize(&self, x: &Tensor, element: ElementType) -> Result<Tensor> {
        self.quantize_in(x, element, DType::F32)
    }

    /// `precision` is that of the division.
    fn quantize_in(&self, x: &Tensor, element: ElementType, precision: DType) -> Result<Tensor> {
        let (Some(dtype), Some(bits @ ..=16)) = (element.unpacked(), element.bits()) else {
            return Err(invalid(format!("quantising to {element} is not supported")));
        };
        if !dtype.is_integer() {
            return Err(invalid(format!("{element} is no type of codes")));
        }
        let known = self.known.filter(|_| precision == DType::F32);
        let x = &x.to_dtype(precision)?;
        let quotients = match known {
            Some((scale, _)) => x.div(scale)?,
            None => x.div(self.spread(&self.scale.to_dtype(precision)?, x)?)?,
        };
        let codes = quotients.to_dtype(DType::F32)?.round()?;
        let codes = match (known, &self.zero) {
            (Some((_, 0.0)), _) | (_, None) => codes,
            (Some((_, zero)), _) => codes.add(zero)?,
            (None, Some(zero)) => codes.add(self.spread(&zero.to_dtype(DType::F32)?, x)?)?,
        };
        let least = if dtype.is_signed() {
            -(1 << (bits - 1))
        } else {
            0
        };
        codes.clamp(least, least + (1 << bits) - 1)?.to_dtype(dtype)
    }

    /// What `codes` stand for, in `dtype`.
    pub fn dequantize(&self, codes: &Tensor, dtype: DType) -> Result<Tensor> {
        let wide = dtype.compute_dtype();
        let mut values = codes.to_dtype(wide)?;
        if let Some((scale, zero)) = self.known.filter(|_| wide == DType::F32) {
            let centred = if zero == 0.0 {
                values
            } else {
                values.sub(zero)?
            };
            return centred.mul(scale)?.to_dtype(dtype);
        }
        if let Some(zero) = &self.zero {
            values = values.sub(self.spread(&zero.to_dtype(wide)?, codes)?)?;
        }
        values
            .mul(self.spread(&self.scale.to_dtype(wide)?, codes)?)?
            .to_dtype(dtype)
    }

    /// Scales or zero points, in a shape that broadcasts to that of `x`.
    fn spread(&self, parameter: &Tensor, x: &Tensor) -> Result<Tensor> {
        if is_single(parameter) {
            return parameter.reshape([0usize; 0]);
        }
        let axis = resolve_axis(self.axis, x.rank())?;
        if self.block == 0 && parameter.rank() == 1 && guard::eq(&parameter.dim(0)?, &x.dim(axis)?)?
        {
            let mut dims = vec![Dim::from(1); x.rank() - axis];
            dims[0] = x.dim(axis)?;
            return parameter.reshape_symbolic(&dims);
        }
        let size = x.size(axis)?;
        if self.block == 0
            || parameter.rank() != x.rank()
            || parameter.size(axis)? != size.div_ceil(self.block)
        {
            let (found, shape, block) = (parameter.shape(), x.shape(), self.block);
            return Err(invalid(format!(
                "scales or zero points of {found:?} do not fit axis {axis} of {shape:?} with a block size of {block}"
            )));
        }
        let blocks = Tensor::arange(0, size as u64, 1, DType::I64, x.device())?
            .floor_divide(self.block as u64)?;
        parameter
            .index_select(axis, &blocks)?
            .broadcast_symbolic(&x.dims())
    }
}

impl Quantized {
    /// Codes at this input, and their [`Affine`] at the next two.
    pub fn at(node: &Node, codes: usize, axis: i64) -> Result<Self> {
        Ok(Self {
            codes: node.tensor(codes)?,
            affine: Affine::at(node, codes + 1, axis)?,
        })
    }

    /// The inputs of a `DequantizeLinear`, from this one on. Its attributes have `prefix`.
    pub fn described(node: &Node, codes: usize, prefix: &str) -> Result<Self> {
        Ok(Self {
            codes: node.tensor(codes)?,
            affine: Affine::described(node, codes + 1, prefix)?,
        })
    }

    /// The values, in the dtype of the scale.
    pub fn floats(&self) -> Result<Tensor> {
        self.affine
            .dequantize(&self.codes, self.affine.scale.dtype())
    }

    /// Whether the codes are bytes with one scale, or with one for each index of `axis`.
    pub fn has_bytes_along(&self, axis: Option<usize>) -> bool {
        let Self { codes, affine } = self;
        let is_along =
            |axis| affine.block == 0 && resolve_axis(affine.axis, codes.rank()) == Ok(axis);
        matches!(codes.dtype(), DType::U8 | DType::I8)
            && (affine.is_per_tensor() || axis.is_some_and(is_along))
    }

    /// The zero points, which are 0 if the file has none.
    pub fn zero(&self) -> Result<Tensor> {
        zero_or_default(self.affine.zero.clone(), &self.codes)
    }
}

/// `codes - zero`, as f32.
pub(in crate::ops) fn centred(codes: &Tensor, zero: &Tensor) -> Result<Tensor> {
    codes.to_dtype(DType::F32)?.sub(zero.to_dtype(DType::F32)?)
}

pub(super) fn is_single(tensor: &Tensor) -> bool {
    tensor.dims().iter().all(|dim| dim.fixed() == Some(1))
}

/// A tensor with one element loses its axes, so that it broadcasts to anything.
pub(super) fn squeezed(tensor: Tensor) -> Result<Tensor> {
    match is_single(&tensor) {
        true => tensor.reshape([0usize; 0]),
        false => Ok(tensor),
    }
}

pub(super) fn zero_or_default(zero: Option<Tensor>, codes: &Tensor) -> Result<Tensor> {
    zero.map_or_else(
        || Tensor::zeros([], codes.dtype(), codes.device()),
        squeezed,
    )
}

/// Quantises an op's result with the scale at this input, and the zero point at the next. With no
/// zero point, the codes are of the type of the first input.
pub(super) fn requantize(node: &Node, y: &Tensor, scale: usize) -> Result<Tensor> {
    let model = if node.has_input(scale + 1) {
        scale + 1
    } else {
        0
    };
    Affine::at(node, scale, 1)?.quantize(y, node.element_type(model)?)
}

/// The type that an attribute names. 0 leaves it unset.
fn element_attribute(node: &Node, name: &str) -> Result<Option<ElementType>> {
    let number = node.attribute_or(name, 0i64)?;
    Ok((number != 0).then(|| ElementType(number.try_into().unwrap_or(i32::MAX))))
}

fn float_attribute(node: &Node, name: &str, default: DType) -> Result<DType> {
    element_attribute(node, name)?.map_or(Ok(default), |element| {
        let dtype = element.dtype().filter(|it| it.is_float());
        dtype.ok_or_else(|| invalid(format!("`{name}` cannot be {element}")))
    })
}

pub(super) fn quantize_linear(node: &Node) -> Result<Tensor> {
    let element = match element_attribute(node, "output_dtype")? {
        Some(element) => element,
        None if node.has_input(2) => node.element_type(2)?,
        None => ElementType::of(DType::U8),
    };
    let precision = float_attribute(node, "precision", DType::F32)?;
    Affine::described(node, 1, "")?.quantize_in(&node.tensor(0)?, element, precision)
}

pub(super) fn dequantize_linear(node: &Node) -> Result<Tensor> {
    let Quantized { codes, affine } = Quantized::described(node, 0, "")?;
    affine.dequantize(
        &codes,
        float_attribute(node, "output_dtype", affine.scale.dtype())?,
    )
}

pub(super) fn dynamic_quantize_linear(node: &Node) -> Result<Vec<Tensor>> {
    Ok(<[_; 3]>::from(node.tensor(0)?.dynamic_quantize()?).into())
}

/// A `Gather` from codes, whose scale and zero point follow the indices.
pub(super) fn qdq_gather(node: &Node) -> Result<Tensor> {
    let affine = Affine::at(node, 2, 0)?;
    affine.dequantize(&gather(node)?, affine.scale.dtype())
}

/// Expands the blocks of a GGUF format.
pub(super) fn dequantize_packed(node: &Node) -> Result<Tensor> {
    let (name, mut shape): (&str, Vec<usize>) =
        (node.attribute("format")?, node.attribute("shape")?);
    let format = name
        .strip_prefix("gguf:")
        .and_then(|it| it.parse::<BlockFormat>().ok());
    let format = format.ok_or_else(|| invalid(format!("the format `{name}` is not supported")))?;
    let Some(bytes) = shape.pop().and_then(|len| format.row_bytes(len)) else {
        return Err(invalid(format!(
            "the last axis must be whole blocks of {format}"
        )));
    };
    shape.push(bytes);
    let blocks = QuantizedTensor::new(node.tensor(0)?.reshape(shape)?, format)?;
    blocks.dequantize(float_attribute(node, "output_dtype", DType::F32)?)
}
