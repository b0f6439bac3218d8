//! Matmuls, determinants and triangles.

use super::common::{
    dims_of, expect_dims, expect_rank, filled, in_floats, positions, product, same_dims,
    wrong_shape,
};
use crate::node::Node;
use crate::op::{Op, one};
use tensorport_runtime::{Result, Tensor, guard};

pub(super) const OPS: &[Op] = &[
    one("Det", |node| in_floats(&node.tensor(0)?, |x| det(node, x))),
    one("Einsum", |node| {
        Tensor::einsum(node.attribute("equation")?, &node.tensors()?)
    }),
    one("EyeLike", eye_like),
    one("Gemm", |node| {
        gemm(
            node,
            &node.tensor(0)?,
            &node.tensor(1)?,
            node.optional_tensor(2)?.as_ref(),
        )
    }),
    one("GroupedMatMul", grouped_matmul),
    one("MatMul", |node| node.tensor(0)?.matmul(&node.tensor(1)?)),
    one("Trilu", trilu),
];

/// A matrix, transposed if the attribute says so.
pub(super) fn oriented(node: &Node, matrix: &Tensor, attribute: &str) -> Result<Tensor> {
    match node.attribute_or(attribute, false)? {
        true => matrix.t(),
        false => Ok(matrix.clone()),
    }
}

pub(super) fn scaled(x: &Tensor, factor: f64) -> Result<Tensor> {
    match factor {
        1.0 => Ok(x.clone()),
        _ => in_floats(x, |x| x.mul(factor)),
    }
}

pub(super) fn gemm(node: &Node, a: &Tensor, b: &Tensor, c: Option<&Tensor>) -> Result<Tensor> {
    let (a, b) = (oriented(node, a, "transA")?, oriented(node, b, "transB")?);
    let (alpha, beta) = (
        node.attribute_or("alpha", 1f64)?,
        node.attribute_or("beta", 1f64)?,
    );
    let c = c
        .filter(|_| beta != 0.0)
        .map(|c| scaled(c, beta))
        .transpose()?;
    let [_, n] = dims_of(&b)?;
    let is_bias = c
        .as_ref()
        .map_or(Ok(true), |c| same_dims(&c.dims(), &[n]))?;
    if is_bias && alpha == 1.0 && a.dtype().is_float() {
        return a.linear(&b.t()?, c.as_ref());
    }
    let y = scaled(&a.matmul(&b)?, alpha)?;
    match c {
        Some(c) => y.add(c.broadcast_symbolic(&y.dims())?),
        None => Ok(y),
    }
}

fn grouped_matmul(node: &Node) -> Result<Tensor> {
    let (mut weights, groups) = (node.tensor(1)?, node.tensor(2)?);
    if !node.attribute_or("transB", false)? {
        weights = weights.t()?;
    }
    let y = node
        .tensor(0)?
        .unsqueeze(1)?
        .expert_linear(&weights, &groups)?;
    match node.optional_tensor(3)? {
        Some(bias) => {
            expect_dims(&bias, &weights.dims()[..2])?;
            y.add(bias.index_select(0, &groups)?)
        }
        None => Ok(y),
    }
}

/// Gaussian elimination with partial pivoting, which takes a row and a column off at each step.
fn det(node: &Node, x: &Tensor) -> Result<Tensor> {
    let size = x.size(-1)?;
    if x.size(-2)? != size {
        return Err(wrong_shape(x, "its last two axes must be equal"));
    }
    let batch = &x.dims()[..x.rank() - 2];
    if guard::eq(&product(batch), 0)? {
        return filled(x, batch, 1);
    }
    let mut rest = x.reshape_symbolic(&[product(batch), size.into(), size.into()])?;
    let mut det = filled(x, &[product(batch), 1.into(), 1.into()], 1)?;
    for left in (0..size).rev() {
        let best = rest.narrow(2, 0, 1)?.abs()?.argmax_keepdim(1)?;
        let top = rest.narrow(1, 0, 1)?;
        let row = rest.gather(1, &best.broadcast_symbolic(&top.dims())?)?;
        let pivot = row.narrow(2, 0, 1)?;
        det = det.mul(best.eq(0)?.where_cond(&pivot, pivot.neg()?)?)?;
        let swapped = positions(node, &(left + 1).into(), 1)?
            .eq(&best)?
            .where_cond(&top, &rest)?;
        let below = swapped.narrow(1, 1, left)?;
        let factors = pivot
            .eq(0)?
            .where_cond(0, below.narrow(2, 0, 1)?.div(&pivot)?)?;
        rest = below
            .narrow(2, 1, left)?
            .sub(factors.mul(row.narrow(2, 1, left)?)?)?;
    }
    det.reshape_symbolic(batch)
}

/// How far above the main diagonal each element of the last two axes lies.
fn diagonals(node: &Node, x: &Tensor) -> Result<Tensor> {
    expect_rank(x, 2)?;
    positions(node, &x.dim(-1)?, 0)?.sub(positions(node, &x.dim(-2)?, 1)?)
}

fn eye_like(node: &Node) -> Result<Tensor> {
    let x = node.tensor(0)?;
    dims_of::<2>(&x)?;
    let ones = diagonals(node, &x)?.eq(node.attribute_or("k", 0i64)?)?;
    ones.to_dtype(node.attribute_or("dtype", x.dtype())?)
}

fn trilu(node: &Node) -> Result<Tensor> {
    let x = node.tensor(0)?;
    let diagonals = diagonals(node, &x)?;
    let k = match node.optional_tensor(1)? {
        Some(k) => k.reshape_symbolic(&[])?,
        None => filled(&diagonals, &[], 0)?,
    };
    let kept = if node.attribute_or("upper", true)? {
        diagonals.ge(k)
    } else {
        diagonals.le(k)
    };
    kept?.where_cond(&x, 0)
}
