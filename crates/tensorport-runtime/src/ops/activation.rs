//! The activation functions of neural networks.

use super::elementwise::unary_ops;
use crate::formula::{Expr, activation_formula};
use crate::tensor::DTypes;
use crate::{Activation, Result, Tensor};

unary_ops! {
    /// `max(x, 0)`. NaN stays.
    relu: Numbers = activation_formula(Activation::Relu);
    /// The exact GELU, `x/2 × (1 + erf(x/√2))`.
    gelu: Floats = activation_formula(Activation::Gelu);
    /// GELU's approximation through `tanh`.
    gelu_tanh: Floats = activation_formula(Activation::GeluTanh);
    /// `x × sigmoid(x)`.
    silu: Floats = activation_formula(Activation::Silu);
    /// `1 / (1 + e⁻ˣ)`.
    sigmoid: Floats = |x| x[0].sigmoid();
    /// `ln(sigmoid(x))`, which does not overflow.
    log_sigmoid: Floats = |x| -softplus(-x[0]);
    /// `ln(1 + eˣ)`, which does not overflow.
    softplus: Floats = |x| softplus(x[0]);
    /// `x × tanh(softplus(x))`.
    mish: Floats = |x| x[0] * softplus(x[0]).tanh();
    /// `clamp(x + 3, 0, 6) / 6`.
    hardsigmoid: Floats = |x| hardsigmoid(x[0]);
    /// `x × hardsigmoid(x)`.
    hardswish: Floats = |x| x[0] * hardsigmoid(x[0]);
}

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// `x` where it is positive, else `x × negative_slope`.
    ///
    /// ```
    /// # use {tensorport_ndarray as _, tensorport_runtime::*};
    /// # let device = Device::auto()?;
    /// let x = Tensor::from_slice(&[-2f32, 3.], [2], &device)?;
    /// assert_eq!(x.leaky_relu(0.5)?.to_vec::<f32>()?, [-1., 3.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn leaky_relu(&self, negative_slope: f64) -> Result<Self> {
        self.binary(self.number(negative_slope), DTypes::Floats, |x| {
            x[0].gt(0).select(x[0], x[0] * x[1])
        })
    }

    /// `x` where it is positive, else `alpha × (eˣ - 1)`.
    pub fn elu(&self, alpha: f64) -> Result<Self> {
        self.binary(self.number(alpha), DTypes::Floats, |x| {
            x[0].gt(0).select(x[0], x[0].expm1() * x[1])
        })
    }

    /// Applies an activation that was chosen at run time.
    pub fn activate(&self, activation: Activation) -> Result<Self> {
        self.unary(DTypes::Floats, activation_formula(activation))
    }
}

fn softplus(x: Expr<'_>) -> Expr<'_> {
    x.max(0) + (-x.abs()).exp().log1p()
}

fn hardsigmoid(x: Expr<'_>) -> Expr<'_> {
    (x + 3.0).max(0).min(6) / 6.0
}
