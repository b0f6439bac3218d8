//! Ops as data: six primitives that every plugin runs, and composites that it may run.
//!
//! An op's fields are exhaustive and frozen, because an old plugin would ignore a new one and
//! answer wrongly. New meaning is a new variant of [`Op`], which comes with a decomposition.

mod attribute;
mod display;
mod program;
mod window;

pub use crate::instruction::{Activation, BinaryOp, CompareOp, ReduceOp, UnaryOp};
pub use attribute::{Attribute, Attributes};
pub use program::{Program, Step, StepId};
pub use window::{PoolOp, Window};

use crate::{BlockFormat, Layout, merge_axes};
use serde::{Deserialize, Serialize};

/// What a kernel computes.
///
/// Shapes below are as a plugin sees them: already broadcast, and with `rows..`, `batch..` and
/// the like merged into the fewest axes, but at least one. Tensor operands share one dtype unless
/// said otherwise. f16 and bf16 accumulate in f32. Scalars come in the operands'
/// [`compute_dtype`](crate::DType::compute_dtype).
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::IntoStaticStr)]
#[non_exhaustive]
#[strum(serialize_all = "kebab-case")]
pub enum Op {
    /// **Primitive.** Runs a scalar program at each element. The inputs, of which there may be
    /// none, have the output's shape, and the dtypes that the program states.
    Map(Program),

    /// **Primitive.** Copies the input's bits into the output, a view of the same shape with any
    /// layout that does not overlap itself. The rest of its buffer is kept, to the byte.
    Copy,

    /// **Primitive.** Reduces `[rows.., reduced..]` to `[rows..]`. Sums of floats stay accurate
    /// over long axes. `bool` takes only `Max` and `Min`.
    Reduce {
        /// How two values combine.
        op: ReduceOp,
        /// How many of the last axes are reduced.
        axes: usize,
    },

    /// **Primitive.** `[batch.., m, k]` times `[batch.., k, n]` gives `[batch.., m, n]`, for floats
    /// and integers.
    #[strum(serialize = "matmul")]
    MatMul,

    /// **Primitive.** From `source` and `indices`: `out[i.., j, k..] = source[i.., indices[i.., j, k..], k..]`.
    ///
    /// `indices` is i64, i32 or u32, and has the output's shape; to pick whole rows it is
    /// broadcast. One that is negative or too large reads nothing and is
    /// [reported](crate::Launch::status).
    Gather {
        /// The axis of `j`, with at least one axis before it and one after.
        axis: usize,
    },

    /// **Primitive.** From `source` and `indices` of one shape, updates the output, a dense tensor:
    /// `out[i.., indices[i.., j, k..], k..] ⊕= source[i.., j, k..]`. The rest is kept, to the byte.
    ///
    /// Indices are as for [`Gather`](Self::Gather). Among repeated ones the last assignment wins,
    /// and a sum is the same on every run. `bool` takes only `Max` and `Min`.
    Scatter {
        /// The axis of `j`, with at least one axis before it and one after.
        axis: usize,
        /// How a value combines with the one there. `None` replaces it.
        combine: Option<ReduceOp>,
        /// The caller promised that no index repeats along `axis`. If one does, any of the
        /// colliding updates may be lost.
        unique: bool,
    },

    /// A [`Reduce`](Self::Reduce) of a [`Map`](Self::Map) that is never stored. The output has the
    /// program's dtype.
    MapReduce {
        /// What to compute at each element.
        program: Program,
        /// How two values combine.
        op: ReduceOp,
        /// How many of the last axes are reduced.
        axes: usize,
    },

    /// From floats `[rows.., reduced..]`, each row's sum of squared deviations from its mean, over
    /// the one scalar.
    Variance {
        /// How many of the last axes are reduced.
        axes: usize,
        /// Whether to give the square root of that.
        root: bool,
    },

    /// `activation(x · weightᵀ + bias) + residual`, from floats `x [m, k]`, `weight [n, k]`, then
    /// `bias [n]` and `residual [m, n]` if present.
    ///
    /// When one is declined the runtime asks for less: without the residual, without the
    /// activation, and last as a [`MatMul`](Self::MatMul).
    Linear {
        /// Whether there is a bias.
        bias: bool,
        /// What follows the bias.
        activation: Option<Activation>,
        /// Whether there is a residual.
        residual: bool,
    },

    /// Expands each row of blocks, from u8 `[rows, bytes]` to floats `[rows, k]`. The values are
    /// those of [`BlockLayout::dequantize`](crate::quant::BlockLayout::dequantize), rounded to the
    /// output's dtype.
    Dequantize(BlockFormat),

    /// From u8 `table [rows, bytes]` and `indices [m]`, the [dequantised](Self::Dequantize) rows
    /// `[m, k]` that they pick. Indices are as for [`Gather`](Self::Gather).
    QuantizedRows(BlockFormat),

    /// A [`Linear`](Self::Linear) whose `weight` is u8 `[n, bytes]`.
    ///
    /// So that it can use integer dot products, a kernel may round `x` to multiples of 1/127 of the
    /// largest magnitude in each run of up to 256. It may also round both operands to 16-bit floats,
    /// as long as neither overflows.
    QuantizedLinear {
        /// The format of the weight's rows.
        format: BlockFormat,
        /// Whether there is a bias.
        bias: bool,
        /// What follows the bias.
        activation: Option<Activation>,
        /// Whether there is a residual.
        residual: bool,
    },

    /// `(x - x_zero) · (weight - zero)ᵀ` as i32 `[m, n]`, exactly, from `x [m, k]`, `weight [n, k]`,
    /// `x_zero [m]` and `zero [n]`. Each matrix is u8 or i8, and its zero points have its dtype.
    /// A sum beyond i32 wraps around.
    IntegerLinear,

    /// A [`Linear`](Self::Linear) through an [`IntegerLinear`](Self::IntegerLinear), from f32
    /// `x [m, k]`, u8 or i8 `weight [n, k]` and `zero [n]`, and f32 `scales [n]`, then `bias [n]` and
    /// `residual [m, n]` if present.
    ///
    /// All of `x` is quantised to u8 with one scale. With `low = min(x, 0)` and `high = max(x, 0)`,
    /// `step` is `(high - low) / 255`, or 1 if they are equal, and `x_zero` is `round(-low / step)`.
    /// A code is `round(x / step) + x_zero`, clamped, with ties to even. Each sum is multiplied
    /// by `step × scales`. If `x` has a NaN or an infinity, no such product is finite.
    DynamicQuantizedLinear {
        /// Whether there is a bias.
        bias: bool,
        /// What follows the bias.
        activation: Option<Activation>,
        /// Whether there is a residual.
        residual: bool,
    },

    /// `x · ((codes - zeros) × scales)ᵀ` in floats, from `x [m, k]`, u8 `codes [n, groups, bytes]`,
    /// `scales [n, groups]` and `zeros [n, groups]`, which are u8 or floats. The groups are equal
    /// runs of `k`. Unlike [`QuantizedLinear`](Self::QuantizedLinear), it never rounds `x`.
    WeightOnlyLinear {
        /// The width of a code: 2, 4 or 8. A byte's first code is in its lowest bits.
        bits: usize,
    },

    /// A gated linear unit, `activation(x · gateᵀ) × (x · upᵀ)`, from floats `x [m, k]`,
    /// `gate [n, k]` and `up [n, k]`.
    GatedLinear {
        /// If there is one, both weights are as for [`QuantizedLinear`](Self::QuantizedLinear).
        format: Option<BlockFormat>,
        /// What the gate goes through.
        activation: Activation,
    },

    /// A mixture of experts' linear layer: `out[t, s] = x[t, s] · weights[experts[t, s]]ᵀ`, from
    /// floats `x [tokens, slots, k]`, indices `experts [tokens, slots]` and `weights [count, n, k]`.
    /// Indices are as for [`Gather`](Self::Gather).
    ExpertLinear {
        /// If there is one, the weights are as for [`QuantizedLinear`](Self::QuantizedLinear).
        format: Option<BlockFormat>,
    },

    /// A [`Linear`](Self::Linear), [`QuantizedLinear`](Self::QuantizedLinear) or
    /// [`GatedLinear`](Self::GatedLinear) whose `x` first goes through an RMS [`Norm`](Self::Norm).
    /// The norm's `weight [k]` is the last input, and the one scalar is epsilon.
    Normed(Box<Op>),

    /// Softmax along the last axis of floats `[rows.., n]`. A row that is all -∞, or holds a NaN
    /// or +∞, gives NaN throughout.
    Softmax {
        /// Whether to give the logarithm of the result.
        log: bool,
    },

    /// Normalises the last axis of floats `[rows.., n]`, then applies `weight [n]` and `bias [n]`
    /// if present. The one scalar is epsilon.
    Norm {
        /// True for layer norm, `(x - mean) / √(variance + ε)`; false for RMS norm,
        /// `x / √(mean(x²) + ε)`.
        centered: bool,
        /// Whether there is a weight.
        weight: bool,
        /// Whether there is a bias.
        bias: bool,
    },

    /// `softmax(query · keyᵀ × scale + mask) · value`, whose one scalar is `scale`.
    ///
    /// The inputs are floats `query [b, h, s, d]`, `key [b, g, t, d]` and `value [b, g, t, e]`,
    /// then `mask [b, h, s, t]` and i32 `lengths [b]` if present. Head `i` uses key head
    /// `i / (h / g)`. The output is `[b, s, h, e]`, so that merging its heads is free. A query
    /// that sees no key gives zeros.
    ///
    /// A hidden key must not change a query's result, even if it is NaN. Neither must a value
    /// beyond the length, after the last causal query, or hidden by a mask that is broadcast over
    /// heads and queries. An added -∞ hides a key.
    Attention {
        /// Whether there is a mask: `bool`, true where a key is seen, or floats that are added.
        mask: bool,
        /// Whether query `i` sees only keys up to `i`, or with `lengths`, up to `i + length - s`.
        causal: bool,
        /// Whether each batch entry has a length, clamped to `0..=t`, from which on keys are unseen.
        lengths: bool,
    },

    /// Causal [`Attention`](Self::Attention) with lengths and no mask, as a decoder runs it over
    /// its cache. The inputs are `query`, `key`, `value`, their scales if present, and `lengths`.
    /// The scalars are `scale`, and then `cap` if there is one.
    ///
    /// Neither a key nor a value before every query's window may change a result, even if it is NaN.
    DecoderAttention {
        /// A query sees only this many keys, which end with its own.
        window: Option<usize>,
        /// Whether each scaled score `x` becomes `cap × tanh(x / cap)`.
        softcap: bool,
        /// Whether `key` and `value` are i8. Each then has f32 scales `[b, g, t, groups]`, which
        /// multiply equal runs of its last axis.
        quantized: bool,
    },

    /// Rotates pairs `(a, b)` on the last axis of floats `x [rows.., d]` to
    /// `(a·cos - b·sin, b·cos + a·sin)`. `cos` and `sin` are `[rows.., d / 2]`.
    Rope {
        /// Whether a pair is two neighbours, rather than element `i` of each half.
        interleaved: bool,
    },

    /// `activation(conv + bias + residual)`, where `conv` cross-correlates floats
    /// `x [n, c, space..]` with `weight [o, c / groups, window..]`. Then come `bias [o]` and a
    /// `residual` of the output's shape, if present. There are one to three spatial axes, never merged.
    ///
    /// A plugin that has no epilogue declines it, and is asked again without one.
    Conv {
        /// One for each spatial axis.
        windows: Vec<Window>,
        /// Into how many independent parts the channels are cut.
        groups: usize,
        /// Whether there is a bias.
        bias: bool,
        /// Whether there is a residual.
        residual: bool,
        /// What follows the sum.
        activation: Option<Activation>,
    },

    /// The transpose of a [`Conv`](Self::Conv), with `weight [c, o / groups, window..]`: input `i`
    /// and tap `j` add to output `i × stride + j × dilation - padding`, if the output has one.
    ConvTranspose {
        /// One for each spatial axis.
        windows: Vec<Window>,
        /// Into how many independent parts the channels are cut.
        groups: usize,
        /// Whether there is a bias.
        bias: bool,
    },

    /// Reduces each window of `x [n, c, space..]`, over one to three spatial axes. The output's shape
    /// says how many windows there are; the last may reach beyond the padding.
    Pool {
        /// How a window is reduced.
        op: PoolOp,
        /// One for each spatial axis.
        windows: Vec<Window>,
    },

    /// The i64 position, in each row of `[rows.., n]`, of the first NaN, else of the first extreme.
    ArgReduce {
        /// Whether the extreme is the largest value, rather than the smallest.
        largest: bool,
    },

    /// The inclusive scan along the last axis of numbers `[rows.., n]`.
    Scan(ReduceOp),

    /// Sorts each row of `[rows.., n]`, stably, with NaN as the largest value and -0 equal to 0.
    /// The outputs are the values and their i64 positions.
    Sort {
        /// Whether the largest comes first.
        descending: bool,
    },

    /// The first `k` of each row that [`Sort`](Self::Sort) gives, from `[rows.., n]` to two outputs
    /// of `[rows.., k]`.
    TopK {
        /// Whether the largest come first, rather than the smallest.
        largest: bool,
    },

    /// A user's op, with its operands as the user gave them.
    Custom {
        /// Names the op. With equal attributes, equal names compute the same thing.
        name: String,
        /// Its settings.
        attributes: Attributes,
    },

    /// What a [`GraphCompiler`](crate::GraphCompiler) compiled. It is only ever launched: no graph
    /// has one, and no backend is asked to prepare one.
    Subgraph {
        /// Whether it has an op whose indices may be out of range, which it
        /// [reports](crate::Launch::status) as that op would.
        indexed: bool,
    },
}

impl Op {
    /// The op's name in reports.
    pub fn name(&self) -> &str {
        match self {
            Self::Custom { name, .. } => name,
            _ => self.into(),
        }
    }

    /// Whether this is one of the six that every plugin runs.
    pub fn is_primitive(&self) -> bool {
        self.updates_output()
            || matches!(
                self,
                Self::Map(_) | Self::Reduce { .. } | Self::MatMul | Self::Gather { .. }
            )
    }

    /// Whether the op changes part of its output and keeps the rest.
    pub fn updates_output(&self) -> bool {
        matches!(self, Self::Copy | Self::Scatter { .. })
    }

    /// Whether the op reads indices, which may be out of range. But for a subgraph's, they are its
    /// second input.
    #[inline]
    pub fn checks_indices(&self) -> bool {
        matches!(
            self,
            Self::Gather { .. }
                | Self::Scatter { .. }
                | Self::QuantizedRows(_)
                | Self::ExpertLinear { .. }
                | Self::Subgraph { indexed: true }
        )
    }

    /// Merges the axes of `all`, which are the inputs' layouts and then the outputs', into the
    /// shapes that this op documents.
    pub(crate) fn merge_axes(&mut self, mut all: Vec<&mut Layout>, input_count: usize) {
        let rank = all[0].rank();
        match self {
            Self::Map(_) | Self::Copy => {
                merge_axes(&mut all, 0..rank);
            }
            Self::Reduce { axes, .. }
            | Self::MapReduce { axes, .. }
            | Self::Variance { axes, .. } => {
                let rows = rank - *axes;
                *axes = merge_axes(&mut all[..input_count], rows..rank);
                merge_axes(&mut all, 0..rows);
            }
            Self::MatMul => {
                merge_axes(&mut all, 0..rank - 2);
            }
            Self::Gather { axis } | Self::Scatter { axis, .. } => {
                merge_axes(&mut all, *axis + 1..rank);
                *axis = merge_axes(&mut all, 0..*axis);
            }
            Self::Norm { .. } => {
                all.drain(1..input_count);
                merge_axes(&mut all, 0..rank - 1);
            }
            Self::Softmax { .. }
            | Self::Rope { .. }
            | Self::ArgReduce { .. }
            | Self::Scan(_)
            | Self::Sort { .. }
            | Self::TopK { .. } => {
                merge_axes(&mut all, 0..rank - 1);
            }
            _ => {}
        }
    }
}
