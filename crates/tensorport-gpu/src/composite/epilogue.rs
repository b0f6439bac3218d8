//! The epilogue of a GEMM or a convolution: bias, activation and residual, applied to a sum while
//! it is still in a register.

use crate::plan::{View, arguments};
use crate::shader::{Bits, Memory, apply, binary, cast, is_nan, word};
use cubecl::prelude::*;
use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use tensorport_core::DType;
use tensorport_core::op::{Activation, BinaryOp, UnaryOp};

/// What an [`Epilogue`] does.
#[derive(Clone, Default)]
pub(super) struct Terms {
    pub bias: Option<View>,
    pub residual: Option<View>,
    pub activation: Option<Activation>,
    /// Whether the residual joins before the activation, as in a ResNet, rather than after it.
    pub residual_first: bool,
}

impl Terms {
    /// For sums that come `vec_size` at a time, and share one bias.
    pub fn epilogue(&self, vec_size: usize) -> EpilogueArgs {
        EpilogueArgs {
            bias: self.bias.as_ref().map(|bias| bias.read(1)),
            residual: self
                .residual
                .as_ref()
                .map(|residual| residual.read(vec_size)),
            activation: self.activation,
            residual_first: self.residual_first,
        }
    }
}

arguments! {
    pub(super) struct Epilogue from EpilogueArgs {
        bias: ComptimeOption<Memory>,
        residual: ComptimeOption<Memory>,
    } comptime {
        activation: Option<Activation>,
        residual_first: bool,
    }
}

#[cube]
impl Epilogue {
    /// Turns a vector of sums into results, with the terms at these positions.
    pub fn apply(&self, values: &mut Array<f32>, bias_at: usize, residual_at: usize) {
        let vec_size = values.len().comptime();
        #[comptime]
        if let ComptimeOption::Some(bias) = &self.bias {
            let term = bias.load::<f32>(bias_at);
            #[unroll]
            for i in 0..vec_size {
                values[i] += term;
            }
        }
        if comptime![self.residual_first] {
            self.add_residual(values, residual_at);
        }
        #[unroll]
        for i in 0..vec_size {
            values[i] = activate(values[i], comptime![self.activation]);
        }
        if comptime![!self.residual_first] {
            self.add_residual(values, residual_at);
        }
    }

    fn add_residual(&self, values: &mut Array<f32>, position: usize) {
        #[comptime]
        if let ComptimeOption::Some(residual) = &self.residual {
            let terms = residual.load_vector::<f32>(position);
            #[unroll]
            for i in 0..comptime![residual.format.vec_size] {
                values[i] += terms[i];
            }
        }
    }

    /// [`apply`](Self::apply) for one sum.
    pub fn apply_one(&self, sum: f32, bias_at: usize, residual_at: usize) -> f32 {
        let mut values = Array::<f32>::new(1usize);
        values[0usize] = sum;
        self.apply(&mut values, bias_at, residual_at);
        values[0usize]
    }

    /// Adds the terms to a sum of any dtype. It applies no activation.
    pub fn add_terms(
        &self,
        sum: Bits,
        bias_at: usize,
        residual_at: usize,
        #[comptime] dtype: DType,
    ) -> Bits {
        plus(
            plus(sum, &self.bias, bias_at, dtype),
            &self.residual,
            residual_at,
            dtype,
        )
    }
}

#[cube]
fn plus(sum: Bits, term: &ComptimeOption<Memory>, at: usize, #[comptime] dtype: DType) -> Bits {
    #[comptime]
    match term {
        ComptimeOption::Some(term) => binary(
            BinaryOp::Add,
            sum,
            cast(term.get(at), term.dtype().comptime(), dtype),
            dtype,
        ),
        ComptimeOption::None => sum,
    }
}

/// `x / (1 + e⁻ᵗ)`.
#[cube]
fn gated(x: f32, gate: f32) -> f32 {
    let small = (-gate.abs()).exp();
    x * select(gate < 0f32, small, 1f32) / (1f32 + small)
}

#[cube]
fn activate(x: f32, #[comptime] activation: Option<Activation>) -> f32 {
    match activation {
        Some(Activation::Relu) => {
            let nan = is_nan(word(u32::reinterpret(x)), DType::F32);
            select(x > 0f32 || nan, x, 0f32)
        }
        Some(Activation::Gelu) => {
            x * 0.5f32 * (1f32 + apply::<f32>(UnaryOp::Erf, x * FRAC_1_SQRT_2))
        }
        // `(1 + tanh(t)) / 2` is the logistic function of `2t`.
        Some(Activation::GeluTanh) => gated(
            x,
            (x + 0.044715f32 * x * x * x) * (2f32 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2),
        ),
        Some(Activation::Silu) => gated(x, x),
        None => x,
    }
}
