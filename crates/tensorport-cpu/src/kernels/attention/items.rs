//! Cutting a launch into items, for threads to share.

use crate::cpu::Cpu;
use crate::gemm::Tiling;
use crate::kernels::operands::last;
use crate::matrix::Matrix;
use crate::memory::Ptr;
use std::ops::Range;
use tensorport_core::{DType, Launch, Operand};

/// The most rows in an item, unless one query has more.
const ITEM_ROWS: usize = 192;

pub struct Attention {
    pub(super) cpu: Cpu,
    pub(super) tiling: Tiling,
    /// Which inputs these are.
    pub(super) mask: Option<usize>,
    pub(super) lengths: Option<usize>,
    pub(super) causal: bool,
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

/// The operands of one item, from its first query on. Each matrix has a row for every query of the
/// item, or for every key before `length`, and `out` belongs to this item alone.
pub(super) struct Item {
    /// For the first head of the group, each with the stride to the next head.
    pub(super) query: (Matrix, isize),
    pub(super) mask: Option<(Matrix, isize)>,
    pub(super) key: Matrix,
    pub(super) value: Matrix,
    pub(super) out: Matrix,
    pub(super) queries: usize,
    pub(super) scale: f32,
    /// How many keys are valid. Nothing beyond them is read.
    pub(super) length: usize,
    /// How many keys the first query sees under a causal mask.
    pub(super) diagonal: isize,
}

impl Attention {
    pub fn new(cpu: Cpu, inputs: &[Operand], mask: bool, causal: bool, lengths: bool) -> Self {
        let [batch, heads, queries, head_dim] = last(inputs[0].layout.shape(), 1);
        let [key_heads, keys, value_dim] = last(inputs[2].layout.shape(), 1);
        let group = heads / key_heads;
        let per_query = group
            .saturating_mul(keys)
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
            mask: mask.then_some(3),
            lengths: lengths.then_some(3 + usize::from(mask)),
            causal,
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
        let length = self.lengths.map(|input| {
            let length = firsts[input].offset(entry as isize * inputs[input].layout.strides()[0]);
            // SAFETY: the lengths are an i32 for each batch entry, and `entry` is below `batch`.
            (unsafe { *length.cast::<i32>() }.max(0) as usize).min(self.keys)
        });
        let past = length.map_or(0, |length| length as isize - self.queries as isize);
        let out = firsts[inputs.len()].pitched(self.key_heads * self.group * self.value_dim);
        Item {
            query: part(0, head, first),
            mask: self.mask.map(|input| part(input, head, first)),
            key: part(1, key_head, 0).0,
            value: part(2, key_head, 0).0,
            out: out.at(entry * self.queries + first, head * self.value_dim),
            queries: self.queries_per_item.min(self.queries - first),
            scale: launch.scalars()[0].get(),
            length: length.unwrap_or(self.keys),
            diagonal: past + first as isize + 1,
        }
    }

    /// How many of `keys`, from their start, a query may see but for the mask.
    pub(super) fn visible(&self, item: &Item, query: usize, keys: &Range<usize>) -> usize {
        let end = if self.causal {
            (item.diagonal + query as isize).max(0) as usize
        } else {
            keys.end
        };
        end.clamp(keys.start, keys.end) - keys.start
    }
}
