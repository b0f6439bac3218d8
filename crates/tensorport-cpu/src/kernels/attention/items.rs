//! Cutting a launch into items, for threads to share.

use super::cached::Cached;
use crate::cpu::Cpu;
use crate::gemm::Tiling;
use crate::kernels::operands::last;
use crate::matrix::Matrix;
use crate::memory::Ptr;
use std::ops::Range;
use tensorport_core::{DType, Launch, Op, Request};

/// The most rows in an item, unless one query has more.
const ITEM_ROWS: usize = 192;

/// What an attention op asks for.
#[derive(Clone, Copy)]
pub(super) struct Variant {
    mask: bool,
    pub(super) causal: bool,
    lengths: bool,
    window: Option<usize>,
    quantized: bool,
}

impl Variant {
    fn of(op: &Op) -> Self {
        let (mask, causal, lengths) = match *op {
            Op::Attention {
                mask,
                causal,
                lengths,
            } => (mask, causal, lengths),
            _ => (false, true, true),
        };
        let (window, quantized) = match *op {
            Op::DecoderAttention {
                window, quantized, ..
            } => (window, quantized),
            _ => (None, false),
        };
        Self {
            mask,
            causal,
            lengths,
            window,
            quantized,
        }
    }
}

pub struct Attention {
    pub(super) cpu: Cpu,
    pub(super) tiling: Tiling,
    pub(super) variant: Variant,
    pub(super) batch: usize,
    pub(super) key_heads: usize,
    /// How many heads share a key head.
    pub(super) group: usize,
    pub(super) queries: usize,
    pub(super) keys: usize,
    pub(super) head_dim: usize,
    pub(super) value_dim: usize,
    pub(super) queries_per_item: usize,
    pub(super) cycles: usize,
}

/// The operands of one item, from its first query on and from the first key that this one sees.
/// Each matrix has a row for every query of the item, or for every key before `length`, and `out`
/// belongs to this item alone.
pub(super) struct Item {
    /// For the first head of the group, each with the stride to the next head.
    pub(super) query: (Matrix, isize),
    pub(super) mask: Option<(Matrix, isize)>,
    pub(super) key: Cached,
    pub(super) value: Cached,
    pub(super) out: Matrix,
    pub(super) queries: usize,
    pub(super) scale: f32,
    pub(super) softcap: Option<f32>,
    /// How many keys are valid. Nothing beyond them is read.
    pub(super) length: usize,
    /// How many keys the first query sees under a causal mask.
    pub(super) diagonal: isize,
}

impl Attention {
    pub fn new(cpu: Cpu, request: &Request) -> Self {
        let (inputs, variant) = (&request.inputs, Variant::of(&request.op));
        let [batch, heads, queries, head_dim] = last(inputs[0].layout.shape(), 1);
        let [key_heads, keys, value_dim] = last(inputs[2].layout.shape(), 1);
        let group = heads / key_heads;
        let per_query = group
            .saturating_mul(keys.min(variant.window.unwrap_or(keys)))
            .saturating_mul(head_dim + value_dim + 48)
            / 16;
        let threads = cpu
            .threads
            .count_for(per_query.saturating_mul(batch * key_heads * queries));
        let cuts = queries
            .div_ceil((ITEM_ROWS / group).max(1))
            .max(threads.div_ceil(batch * key_heads));
        let queries_per_item = queries.div_ceil(cuts);
        Self {
            tiling: Tiling::new(cpu.level, DType::F32),
            cpu,
            variant,
            batch,
            key_heads,
            group,
            queries,
            keys,
            head_dim,
            value_dim,
            queries_per_item,
            cycles: per_query
                .saturating_mul(queries_per_item)
                .saturating_add(1000),
        }
    }

    /// # Safety
    /// `firsts` are the operands of `launch`, which suits this kernel, and `index` is an item's.
    pub(super) unsafe fn item(&self, launch: &Launch<'_>, firsts: &[Ptr], index: usize) -> Item {
        let inputs = &launch.request().inputs;
        let cuts = self.queries.div_ceil(self.queries_per_item);
        let (entry, key_head) = (index / cuts / self.key_heads, index / cuts % self.key_heads);
        let (first, head) = (index % cuts * self.queries_per_item, key_head * self.group);
        let part = |input: usize, head: usize, row: usize| {
            let [per_entry, per_head, down, across] = last(inputs[input].layout.strides(), 0);
            let start = firsts[input].offset(entry as isize * per_entry + head as isize * per_head);
            (start.strided(down, across).at(row, 0), per_head)
        };
        let length = self.variant.lengths.then(|| {
            let input = inputs.len() - 1;
            let length = firsts[input].offset(entry as isize * inputs[input].layout.strides()[0]);
            // SAFETY: the lengths are an i32 for each batch entry, and `entry` is below `batch`.
            (unsafe { *length.cast::<i32>() }.max(0) as usize).min(self.keys)
        });
        let past = length.map_or(0, |length| length as isize - self.queries as isize);
        let diagonal = past + first as isize + 1;
        let skipped = self.window_start(diagonal);
        let cached = |input: usize, dim| Cached {
            rows: part(input, key_head, skipped).0,
            scales: self.variant.quantized.then(|| {
                let [groups] = last(inputs[input + 2].layout.shape(), 1);
                (part(input + 2, key_head, skipped).0, groups)
            }),
            dim,
        };
        let out = firsts[inputs.len()].pitched(self.key_heads * self.group * self.value_dim);
        Item {
            query: part(0, head, first),
            mask: self.variant.mask.then(|| part(3, head, first)),
            key: cached(1, self.head_dim),
            value: cached(2, self.value_dim),
            out: out.at(entry * self.queries + first, head * self.value_dim),
            queries: self.queries_per_item.min(self.queries - first),
            scale: launch.scalars()[0].get(),
            softcap: launch.scalars().get(1).map(|cap| cap.get()),
            length: length.unwrap_or(self.keys) - skipped,
            diagonal: diagonal - skipped as isize,
        }
    }

    /// The first key of a query that sees the keys before `end`.
    fn window_start(&self, end: isize) -> usize {
        let window = self.variant.window.unwrap_or(usize::MAX);
        (end.max(0) as usize).saturating_sub(window)
    }

    /// Which of `keys`, counted from their start, a query may see but for the mask.
    pub(super) fn visible(&self, item: &Item, query: usize, keys: &Range<usize>) -> Range<usize> {
        if !self.variant.causal {
            return 0..keys.len();
        }
        let end = item.diagonal + query as isize;
        let within = |key: usize| key.clamp(keys.start, keys.end) - keys.start;
        within(self.window_start(end))..within(end.max(0) as usize)
    }
}
