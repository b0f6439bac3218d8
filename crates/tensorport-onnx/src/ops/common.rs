//! What the families of ops share.

use crate::node::Node;
use tensorport_runtime::{DType, Dim, Error, Result, Scalar, Tensor, guard};

/// The meaning of a string attribute, among `choices`. The first is the default.
pub(super) fn choice<T: Copy>(node: &Node, name: &str, choices: &[(&str, T)]) -> Result<T> {
    let given = node.attribute_or(name, choices[0].0)?;
    let found = choices.iter().find(|choice| choice.0 == given);
    found.map(|choice| choice.1).ok_or_else(|| {
        let names = Vec::from_iter(choices.iter().map(|choice| choice.0));
        node.invalid(format!(
            "attribute `{name}` is {given:?}, and not one of {names:?}"
        ))
    })
}

/// `x` in the dtype that it is computed in, which for halves is f32.
pub(super) fn widened(x: &Tensor) -> Result<Tensor> {
    x.to_dtype(x.dtype().compute_dtype())
}

/// A function of several steps, whose result is rounded to the dtype of `x` only once. It sees
/// halves as f32, and integers as f64.
pub(super) fn in_floats(
    x: &Tensor,
    function: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let floats = if x.dtype().is_float() {
        widened(x)?
    } else {
        x.to_dtype(DType::F64)?
    };
    function(&floats)?.to_dtype(x.dtype())
}

/// Applies `$method` to a tensor and a size, which is a tensor only if it has symbols.
macro_rules! with_size {
    ($x:expr, $method:ident, $size:expr) => {{
        let (x, size): (&Tensor, &tensorport_runtime::Dim) = (&$x, &$size);
        match size.fixed() {
            Some(size) => x.$method(size as u64),
            None => x.$method(Tensor::from_dim(size, x.dtype(), x.device())?),
        }
    }};
}

pub(super) use with_size;

/// `value` at every position of `dims`, as a view, in the dtype of `like` and on its device.
pub(super) fn filled(like: &Tensor, dims: &[Dim], value: impl Into<Scalar>) -> Result<Tensor> {
    Tensor::full([], value, like.dtype(), like.device())?.broadcast_symbolic(dims)
}

/// The i64 positions along an axis of `size`, which has `later` axes after it.
pub(super) fn positions(node: &Node, size: &Dim, later: usize) -> Result<Tensor> {
    let mut dims = vec![Dim::from(1); later + 1];
    dims[0] = size.clone();
    Tensor::arange_symbolic(size, DType::I64, node.device())?.reshape_symbolic(&dims)
}

/// `x`, plus an optional term such as a bias.
pub(super) fn plus(x: Tensor, term: Option<Tensor>) -> Result<Tensor> {
    term.iter().try_fold(x, |x, term| x.add(term))
}

pub(super) fn product(dims: &[Dim]) -> Dim {
    dims.iter().product()
}

/// The dims of a tensor that must have `N` axes.
pub(super) fn dims_of<const N: usize>(x: &Tensor) -> Result<[Dim; N]> {
    x.dims()
        .into_vec()
        .try_into()
        .map_err(|_| wrong_shape(x, format!("it must have {N} axes")))
}

/// An error unless `x` has at least `least` axes.
pub(super) fn expect_rank(x: &Tensor, least: usize) -> Result<()> {
    match x.rank() >= least {
        true => Ok(()),
        false => Err(wrong_shape(
            x,
            format!("it must have at least {least} axes"),
        )),
    }
}

/// An error unless `x` has `dims`.
pub(super) fn expect_dims(x: &Tensor, dims: &[Dim]) -> Result<()> {
    match same_dims(&x.dims(), dims)? {
        true => Ok(()),
        false => Err(wrong_shape(x, format!("it must be {dims:?}"))),
    }
}

pub(super) fn same_dims(left: &[Dim], right: &[Dim]) -> Result<bool> {
    let mut pairs = left.iter().zip(right);
    pairs.try_fold(left.len() == right.len(), |same, (left, right)| {
        Ok(same && guard::eq(left, right)?)
    })
}

pub(super) fn wrong_shape(x: &Tensor, reason: impl ToString) -> Error {
    Error::invalid_shape("onnx", x.shape(), reason.to_string())
}
