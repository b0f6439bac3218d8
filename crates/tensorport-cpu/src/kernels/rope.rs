//! Rotary position embedding (RoPE). Threads share [`Rows`], and rotate each in one pass.

use super::rows::Rows;
use crate::{cpu::Cpu, simd::with_level};
use tensorport_core::{DType, Kernel, Launch, Request, Result};

pub struct Rope {
    rows: Rows,
    interleaved: bool,
}

impl Rope {
    pub fn new(cpu: Cpu, request: &Request, interleaved: bool) -> Self {
        Self {
            rows: Rows::new(cpu, request.operands().enumerate(), 1),
            interleaved,
        }
    }
}

impl Kernel for Rope {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let (level, pairs, interleaved) =
            (self.rows.level(), self.rows.len() / 2, self.interleaved);
        // SAFETY: `x` and `out` hold `pairs` pairs of f32s, and the tables one f32 for each.
        unsafe {
            self.rows.map(launch, DType::F32, &|[x, cos, sin], out| {
                let (x, cos, sin) = (x.cast(), cos.slice(pairs), sin.slice(pairs));
                with_level!(level, _simd => match interleaved {
                    true => rotate(x, cos, sin, out.cast(), (2, 1)),
                    false => rotate(x, cos, sin, out.cast(), (1, pairs)),
                });
            })
        }
    }
}

/// Pair `i` is the element at `i × step` and the one `gap` after it.
///
/// # Safety
/// `x` and `out` hold a pair for each angle, and do not overlap.
#[inline(always)]
unsafe fn rotate(
    x: *const f32,
    cos: &[f32],
    sin: &[f32],
    out: *mut f32,
    (step, gap): (usize, usize),
) {
    for (pair, (cos, sin)) in cos.iter().zip(sin).enumerate() {
        let at = pair * step;
        // SAFETY: both positions belong to this pair, which `x` and `out` hold.
        unsafe {
            let (a, b) = (*x.add(at), *x.add(at + gap));
            out.add(at).write(a * cos - b * sin);
            out.add(at + gap).write(b * cos + a * sin);
        }
    }
}
