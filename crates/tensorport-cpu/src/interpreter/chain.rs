//! A superinstruction: quick steps on f32, each of which takes the result of the last.
//!
//! A few vectors go through the whole chain in the processor's registers, so hard-swish or a leaky
//! ReLU takes one pass. Each step still rounds as it would alone, so no result changes.

use crate::memory::Ptr;
use crate::simd::{Float, Isa, Level, prefetch_for_writing, with_level};
use std::slice::{from_raw_parts, from_raw_parts_mut};
use tensorport_core::DType;
use tensorport_core::op::{BinaryOp, CompareOp, Step, StepId, UnaryOp};

/// So many vectors share the cost of choosing each link's code.
const VECTORS: usize = 8;
/// How many elements ahead the result is prefetched.
const PREFETCH_DISTANCE: usize = 512;

/// What a link does to `x`, the value so far, with its operand `y`.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Add,
    Sub,
    /// `y - x`.
    SubFrom,
    Mul,
    Div,
    Max,
    Min,
    /// `x` if it is positive, or else `x × y`.
    Leak,
    /// To the nearest whole number, with ties to even. It has no operand.
    Round,
}

#[derive(Clone, Copy)]
struct Link {
    kind: Kind,
    operand: StepId,
    is_uniform: bool,
}

#[derive(Clone)]
pub struct Chain {
    first: StepId,
    links: Vec<Link>,
}

impl Chain {
    /// The one that ends with step `last`, and the steps before that which it computes. It takes in
    /// only those that are free, and that nothing else `uses`.
    pub fn find(
        steps: &[(Step, DType)],
        last: StepId,
        uniform: &[bool],
        uses: &[usize],
        is_free: &dyn Fn(StepId) -> bool,
    ) -> Option<(Self, Vec<StepId>)> {
        let can_absorb = |at: StepId| steps[at].1 == DType::F32 && !uniform[at] && is_free(at);
        let is_inner = |at: StepId| uses[at] == 1 && can_absorb(at) && !steps[at].0.is_leaf();
        let is_zero =
            |at: StepId| matches!(steps[at].0, Step::Constant(it) if it.get::<f32>() == 0.0);
        let (mut links, mut within, mut first) = (Vec::new(), Vec::new(), last);
        let mut reads = uses[last];
        while can_absorb(first) && uses[first] == reads {
            let (kind, x, operand) = match steps[first].0 {
                Step::Binary(op, a, b) => match (op, !is_inner(a) && (is_inner(b) || uniform[a])) {
                    (BinaryOp::Add, false) => (Kind::Add, a, b),
                    (BinaryOp::Add, true) => (Kind::Add, b, a),
                    (BinaryOp::Mul, false) => (Kind::Mul, a, b),
                    (BinaryOp::Mul, true) => (Kind::Mul, b, a),
                    (BinaryOp::Sub, false) => (Kind::Sub, a, b),
                    (BinaryOp::Sub, true) => (Kind::SubFrom, b, a),
                    (BinaryOp::Div, _) => (Kind::Div, a, b),
                    (BinaryOp::Max, _) => (Kind::Max, a, b),
                    (BinaryOp::Min, _) => (Kind::Min, a, b),
                    _ => break,
                },
                Step::Unary(UnaryOp::Round, x) => (Kind::Round, x, x),
                Step::Select(test, x, product)
                    if let Step::Compare(CompareOp::Lt, zero, tested) = steps[test].0
                        && let Step::Binary(BinaryOp::Mul, scaled, slope) = steps[product].0
                        && [tested, scaled] == [x; 2]
                        && (is_zero(zero) && uses[test] == 1 && !uniform[test])
                        && is_inner(product) =>
                {
                    within.extend([test, product]);
                    (Kind::Leak, x, slope)
                }
                _ => break,
            };
            links.push(Link {
                kind,
                operand,
                is_uniform: uniform[operand],
            });
            within.extend((first != last).then_some(first));
            (first, reads) = (x, if kind == Kind::Leak { 3 } else { 1 });
        }
        links.reverse();
        // Two passes within L1 are as quick as a chain of two, but the last step writes to memory.
        let fewest = if last + 1 == steps.len() { 1 } else { 2 };
        (within.len() >= fewest).then_some((Self { first, links }, within))
    }

    /// The values that it reads.
    pub fn operands(&self) -> impl Iterator<Item = StepId> {
        let binary = self.links.iter().filter(|it| it.kind != Kind::Round);
        binary.map(|it| it.operand).chain([self.first])
    }

    /// Those of which it reads more than the first element.
    pub fn blocks(&self) -> impl Iterator<Item = StepId> {
        let varying = self
            .links
            .iter()
            .filter(|it| it.kind != Kind::Round && !it.is_uniform);
        varying.map(|it| it.operand).chain([self.first])
    }

    /// # Safety
    /// `out` and the `values` of its [blocks](Self::blocks) hold `len` f32s, and its other operands
    /// one. `out` overlaps none of them.
    pub unsafe fn run(&self, level: Level, out: Ptr, values: &[Ptr], len: usize) {
        // SAFETY: these are the caller's blocks.
        with_level!(level, simd => unsafe { self.run_with(simd, out.cast(), values, len) });
    }

    #[inline(always)]
    unsafe fn run_with<I: Isa>(&self, simd: I, out: *mut f32, values: &[Ptr], len: usize) {
        let (lanes, group) = (I::F32_LANES, VECTORS * I::F32_LANES);
        // SAFETY: each group, and each part of a vector, ends within `len`.
        unsafe {
            if len < group {
                for at in (0..len).step_by(lanes) {
                    let part = lanes.min(len - at);
                    let [result] = self.compute(
                        simd,
                        values,
                        #[inline(always)]
                        |block, _| simd.partial_load_f32s(from_raw_parts(block.add(at), part)),
                    );
                    simd.partial_store_f32s(from_raw_parts_mut(out.add(at), part), result);
                }
                return;
            }
            // The last group steps back to fit, and writes some elements again.
            for at in (0..len).step_by(group).map(|at| at.min(len - group)) {
                prefetch_for_writing(out.wrapping_add(at + PREFETCH_DISTANCE), 4 * group);
                let results: [_; VECTORS] = self.compute(
                    simd,
                    values,
                    #[inline(always)]
                    |block, vector| f32::load(simd, block.add(at + vector * lanes)),
                );
                for (vector, result) in results.into_iter().enumerate() {
                    out.add(at + vector * lanes)
                        .cast::<I::f32s>()
                        .write_unaligned(result);
                }
            }
        }
    }

    /// Takes `N` vectors through the chain. `load` gives one of them from a block.
    ///
    /// # Safety
    /// Each uniform operand among `values` starts with a written f32.
    #[inline(always)]
    #[allow(
        clippy::needless_range_loop,
        reason = "constant ranges keep the vectors in registers"
    )]
    unsafe fn compute<I: Isa, const N: usize>(
        &self,
        simd: I,
        values: &[Ptr],
        load: impl Fn(*const f32, usize) -> I::f32s,
    ) -> [I::f32s; N] {
        let (zero, nan) = (simd.splat_f32s(0.0), simd.splat_f32s(f32::from_bits(!0)));
        let (mut all, first) = ([zero; N], values[self.first].cast());
        for vector in 0..N {
            all[vector] = load(first, vector);
        }
        for link in &self.links {
            let block = values[link.operand].cast::<f32>();
            macro_rules! each {
                (|$x:ident, $y:ident| $result:expr) => {
                    if link.is_uniform {
                        // SAFETY: the operand is uniform, and so starts with its value.
                        let $y = simd.splat_f32s(unsafe { *block });
                        for vector in 0..N {
                            let $x = all[vector];
                            all[vector] = $result;
                        }
                    } else {
                        for vector in 0..N {
                            let ($x, $y) = (all[vector], load(block, vector));
                            all[vector] = $result;
                        }
                    }
                };
            }
            macro_rules! extreme {
                ($beats:ident) => {
                    each!(|x, y| {
                        let extreme = simd.select_f32s(simd.$beats(y, x), y, x);
                        simd.select_f32s(simd.equal_f32s(y, y), extreme, nan)
                    })
                };
            }
            match link.kind {
                Kind::Add => each!(|x, y| simd.add_f32s(x, y)),
                Kind::Sub => each!(|x, y| simd.sub_f32s(x, y)),
                Kind::SubFrom => each!(|x, y| simd.sub_f32s(y, x)),
                Kind::Mul => each!(|x, y| simd.mul_f32s(x, y)),
                Kind::Div => each!(|x, y| simd.div_f32s(x, y)),
                Kind::Round => {
                    for vector in 0..N {
                        all[vector] = simd.round_f32s(all[vector]);
                    }
                }
                Kind::Max => extreme!(greater_than_f32s),
                Kind::Min => extreme!(less_than_f32s),
                Kind::Leak => each!(|x, y| {
                    simd.select_f32s(simd.less_than_f32s(zero, x), x, simd.mul_f32s(x, y))
                }),
            }
        }
        all
    }
}
