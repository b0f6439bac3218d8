//! Attention, and the rotary embedding that goes with it.

use crate::lower::run;
use crate::op_error::{THIS_OP, invalid_argument, invalid_shape, shape_mismatch};
use crate::size::{resized, with_dims};
use crate::tensor::{DTypes, Inputs};
use crate::{DType, Result, Scalar, Tensor};
use tensorport_core::Op;

/// Which keys each query sees in [`Tensor::attention`], and how scores are scaled.
///
/// [`window`](Self::window), [`softcap`](Self::softcap) and [`scales`](Self::scales) are for
/// decoders. They need causal attention with no mask, and either [`lengths`](Self::lengths) or as
/// many keys as queries.
///
/// ```
/// # use tensorport_ndarray as _;
/// use tensorport_runtime::{AttentionOptions, Device, Tensor};
///
/// let value = Tensor::from_slice(&[2f32, 4.], [1, 1, 2, 1], &Device::auto()?)?;
/// let zeros = value.zeros_like()?;
/// let means = zeros.attention(&zeros, &value, &AttentionOptions::new().causal(true))?;
/// assert_eq!(means.to_vec::<f32>()?, [2., 3.]);
/// # Ok::<(), tensorport_runtime::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, derive_setters::Setters)]
#[setters(strip_option)]
pub struct AttentionOptions<'a> {
    /// A mask that broadcasts to `[batch, heads, queries, keys]`: `bool`, true where a key is
    /// seen, or floats that are added to the scores, of which -∞ hides a key.
    mask: Option<&'a Tensor>,
    /// How many keys are valid: integers that broadcast to `[batch]`. It serves a batch padded on
    /// the right, and a cache that is partly filled. What lies beyond may be anything, even NaN.
    lengths: Option<&'a Tensor>,
    /// Whether query `i` sees only keys up to `i`. With [`lengths`](Self::lengths) the queries are
    /// the last of the valid positions, as they are when decoding with a cache.
    causal: bool,
    /// What scores are multiplied by.
    scale: Option<f64>,
    /// A sliding window: each query sees only this many keys, which end with its own. What lies
    /// before every query's window may be anything, even NaN.
    window: Option<usize>,
    /// Turns each scaled score `x` into `cap × tanh(x / cap)`, as Gemma 2 does.
    softcap: Option<f64>,
    #[setters(skip)]
    scales: Option<[&'a Tensor; 2]>,
}

impl<'a> AttentionOptions<'a> {
    /// Every query sees every key, and scores are divided by the root of the head size.
    pub fn new() -> Self {
        Self::default()
    }

    /// The scales of `i8` keys and values, as f32 of `[batch, key heads, keys, groups]`. Each
    /// multiplies one of `groups` equal runs of its key or value.
    pub fn scales(self, key_scales: &'a Tensor, value_scales: &'a Tensor) -> Self {
        Self {
            scales: Some([key_scales, value_scales]),
            ..self
        }
    }

    /// The op that serves these options.
    fn op(&self) -> Result<Op> {
        if self.window.is_none() && self.softcap.is_none() && self.scales.is_none() {
            return Ok(Op::Attention {
                mask: self.mask.is_some(),
                causal: self.causal,
                lengths: self.lengths.is_some(),
            });
        }
        let refuse = |reason: &str| Err(invalid_argument(reason));
        if self.mask.is_some() || !self.causal {
            return refuse("a window, a soft cap or scales need causal attention with no mask");
        }
        if self.window == Some(0) {
            return refuse("a window must hold at least one key");
        }
        if (self.softcap).is_some_and(|cap| cap < 0.0 || !(cap as f32).is_normal()) {
            return refuse("a soft cap must be a positive number that f32 can hold");
        }
        Ok(Op::DecoderAttention {
            window: self.window,
            softcap: self.softcap.is_some(),
            quantized: self.scales.is_some(),
        })
    }
}

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// `softmax(self · keyᵀ × scale) · value`, for tensors of `[batch, heads, tokens, size]`.
    ///
    /// `key` and `value` may have fewer heads, each shared by a group of the queries' heads. A
    /// query that sees no key gives zeros.
    #[doc(alias = "scaled_dot_product_attention")]
    pub fn attention(
        &self,
        key: &Self,
        value: &Self,
        options: &AttentionOptions<'_>,
    ) -> Result<Self> {
        self.expect(DTypes::Floats)?;
        for (at, cached) in [key, value].into_iter().enumerate() {
            match options.scales {
                Some(scales) => self.expect_quantized(cached, scales[at])?,
                None => self.expect_like(cached)?,
            }
        }
        let axes = |tensor: &Self| {
            <[usize; 4]>::try_from(tensor.layout.shape()).map_err(|_| {
                invalid_shape(tensor.shape(), "it must be [batch, heads, tokens, size]")
            })
        };
        let ([batch, heads, _, size], [key_batch, groups, _, key_size]) = (axes(self)?, axes(key)?);
        if (key_batch, key_size) != (batch, size) || groups == 0 || !heads.is_multiple_of(groups) {
            let rule =
                "keys need the queries' batch and size, and a number of heads that divides theirs";
            return Err(shape_mismatch(self.shape(), key.shape(), rule));
        }
        if axes(value)?[..3] != key.layout.shape()[..3] {
            return Err(shape_mismatch(
                key.shape(),
                value.shape(),
                "keys and values may differ only in their last size",
            ));
        }

        let [batch, heads, queries] = [0, 1, 2].map(|axis| self.dim_at(axis));
        let mask = options.mask.map(|mask| {
            match mask.dtype() {
                DType::Bool => self.expect_same_device(mask)?,
                _ => self.expect_like(mask)?,
            }
            mask.expanded(&[batch.clone(), heads.clone(), queries.clone(), key.dim_at(2)])
        });
        let lengths = options.lengths.map(|lengths| {
            self.expect_same_device(lengths)?;
            lengths.as_lengths()?.expanded(std::slice::from_ref(&batch))
        });
        let (mask, mut lengths) = (mask.transpose()?, lengths.transpose()?);
        let op = options.op()?;
        if matches!(op, Op::DecoderAttention { .. }) && lengths.is_none() {
            lengths = Some(self.whole_length(key)?);
        }
        let mut inputs = Inputs::from_slice(&[self, key, value]);
        inputs.extend(options.scales.into_iter().flatten());
        inputs.extend(mask.iter().chain(&lengths));
        let scale = options
            .scale
            .unwrap_or_else(|| (self.size_at(3).max(1) as f64).sqrt().recip());
        let scalars = [scale, options.softcap.unwrap_or_default()]
            .map(|it| Scalar::from(it).cast(self.dtype().compute_dtype()));
        run(
            &op,
            &inputs,
            &scalars[..1 + usize::from(options.softcap.is_some())],
            &[batch, queries, heads, value.dim_at(3)],
            self.dtype(),
        )?
        .permuted(&[0, 2, 1, 3])
    }

    /// Checks i8 keys or values and their scales, for these queries.
    fn expect_quantized(&self, values: &Self, scales: &Self) -> Result<()> {
        for (tensor, right) in [(values, DType::I8), (scales, DType::F32)] {
            self.expect_same_device(tensor)?;
            tensor.expect_dtype(THIS_OP, right)?;
        }
        match (values.layout.shape(), scales.layout.shape()) {
            ([rows @ .., size], [same @ .., groups @ (1..)])
                if rows == same && size.is_multiple_of(*groups) =>
            {
                Ok(())
            }
            _ => {
                let rule = "scales differ only in their last size, which must divide the other's";
                Err(shape_mismatch(values.shape(), scales.shape(), rule))
            }
        }
    }

    /// Lengths by which all of `key` is valid, and has one key for each of these queries.
    fn whole_length(&self, key: &Self) -> Result<Self> {
        if self.dim_at(2) != key.dim_at(2) {
            let rule = "a window, a soft cap or scales need lengths, or as many keys as queries";
            return Err(shape_mismatch(self.shape(), key.shape(), rule));
        }
        Self::full([1], i32::MAX, DType::I32, self.device())?.expanded(&[self.dim_at(0)])
    }

    /// These integers as i32, where those too large for it saturate.
    fn as_lengths(&self) -> Result<Self> {
        self.expect(DTypes::Integers)?;
        match self.dtype() {
            DType::U32 | DType::U64 | DType::I64 => super::map(&[self.into()], DType::I32, |x| {
                x[0].max(0).min(i32::MAX as u32)
            }),
            _ => self.to_dtype(DType::I32),
        }
    }

    /// The rotary embedding of Llama and GPT-NeoX, which turns element `i` of each half of the last
    /// axis as a pair. `cos` and `sin` broadcast to this shape with its last axis halved.
    #[doc(alias = "rotary_embedding")]
    pub fn rope(&self, cos: &Self, sin: &Self) -> Result<Self> {
        self.rotate(cos, sin, false)
    }

    /// As [`rope`](Self::rope), but each pair is two neighbours, as in GPT-J.
    pub fn rope_interleaved(&self, cos: &Self, sin: &Self) -> Result<Self> {
        self.rotate(cos, sin, true)
    }

    fn rotate(&self, cos: &Self, sin: &Self, interleaved: bool) -> Result<Self> {
        self.expect(DTypes::Floats)?;
        self.expect_like(cos)?;
        self.expect_like(sin)?;
        let last = self.axis(-1)?;
        if !self.size_at(last).is_multiple_of(2) {
            return Err(invalid_shape(self.shape(), "its last size must be even"));
        }
        let half = self.size_at(last) / 2;
        with_dims!(self, |dims| {
            let pairs = resized(dims, last, half);
            let inputs = [self, &cos.expanded(&pairs)?, &sin.expanded(&pairs)?];
            run(&Op::Rope { interleaved }, &inputs, &[], dims, self.dtype())
        })
    }
}
