//! `Sort` and `TopK`. Threads share [`Rows`].
//!
//! A row becomes keys that hold a value's rank and its position, and those are sorted. For top-k, a
//! bounded buffer and quickselect first drop the values that cannot be among the first k.

use super::{operands::last, rows::Rows};
use crate::block::copy_element;
use crate::cpu::Cpu;
use crate::memory::Scratch;
use crate::transfer::Staged;
use std::mem::MaybeUninit;
use tensorport_core::{DType, Element, Kernel, Launch, Request, Result, with_element};

/// A value's rank above its position. No entry equals another, so every sort of them is stable.
type Entry = u128;

pub struct Sort {
    rows: Rows,
    descending: bool,
    /// How many of each row are wanted.
    count: usize,
}

impl Sort {
    pub fn new(cpu: Cpu, request: &Request, descending: bool) -> Self {
        let [[len], [count]] =
            [&request.inputs[0], &request.outputs[0]].map(|it| last(it.layout.shape(), 1));
        let cycles = if count < len / 8 { 2 } else { 30 };
        Self {
            rows: Rows::new(cpu, request.operands().enumerate(), cycles),
            descending,
            count,
        }
    }

    /// Entries among which the wanted ones are. Whenever `buffer` is full, the others are dropped,
    /// and the last that is wanted becomes the threshold that later values must pass.
    fn candidates<'a, T: Element>(
        &self,
        values: &[T],
        buffer: &'a mut [MaybeUninit<Entry>],
    ) -> &'a mut [Entry] {
        const GROUP: usize = 16;
        let flip = if self.descending { u64::MAX } else { 0 };
        let (mut len, mut threshold) = (0, None::<T>);
        for (group, members) in values.chunks(GROUP).enumerate() {
            // Testing a whole group at once vectorises. With a NaN on either side, it passes.
            let loses = |threshold, value| {
                if self.descending {
                    value <= threshold
                } else {
                    value >= threshold
                }
            };
            if threshold.is_some_and(|threshold| {
                members
                    .iter()
                    .fold(true, |all, &it| all & loses(threshold, it))
            }) {
                continue;
            }
            for (at, &value) in (group * GROUP..).zip(members) {
                if threshold.is_some_and(|threshold| loses(threshold, value)) {
                    continue;
                }
                if len == buffer.len() {
                    // SAFETY: the buffer is full.
                    let entries = unsafe { buffer.assume_init_mut() };
                    let last = *entries.select_nth_unstable(self.count - 1).1;
                    (len, threshold) = (self.count, Some(values[last as usize]));
                }
                buffer[len].write(Entry::from(rank(value) ^ flip) << 64 | at as Entry);
                len += 1;
            }
        }
        // SAFETY: so many have been written.
        unsafe { buffer[..len].assume_init_mut() }
    }
}

impl Kernel for Sort {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let (level, len) = (self.rows.level(), self.rows.len());
        let capacity = len.min(self.count.saturating_mul(2).saturating_add(8));
        // SAFETY: the input's part holds `rows` rows of `len`, each output's as many of `count`,
        // and `buffer` two u64 for each entry.
        self.rows.batches(launch, &|parts, rows| unsafe {
            let dtype = parts[0].dtype();
            let input = Staged::load(level, parts[0], dtype, (rows, len))?;
            let buffer = Scratch::new(DType::U64, capacity.saturating_mul(2))?;
            for row in 0..rows {
                let values = input.matrix.row(row);
                let buffer = std::slice::from_raw_parts_mut(buffer.ptr.cast(), capacity);
                let entries =
                    with_element!(dtype, T => self.candidates::<T>(values.slice(len), buffer), _ => &mut []);
                entries.sort_unstable();
                let (sorted, positions) = (parts[1].row(row), parts[2].row(row).cast::<i64>());
                for (at, &entry) in entries.iter().take(self.count).enumerate() {
                    copy_element(sorted.skip(at), values.skip(entry as usize));
                    positions.add(at).write(entry as i64);
                }
            }
            Ok(())
        })
    }
}

/// A number that orders as `value` does, with NaN last and -0 equal to 0.
#[inline(always)]
fn rank<T: Element>(value: T) -> u64 {
    const SIGN: u64 = 1 << 63;
    if !T::DTYPE.is_float() {
        return value.cast::<u64>() ^ if T::DTYPE.is_signed() { SIGN } else { 0 };
    }
    match value.cast::<f64>() + 0.0 {
        value if value.is_nan() => u64::MAX,
        value if value < 0.0 => !value.to_bits(),
        value => value.to_bits() | SIGN,
    }
}
