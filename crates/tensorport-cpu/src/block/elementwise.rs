//! The scalar instructions, a block at a time.
//!
//! The functions here take *valid blocks*: each holds `len` elements of a dtype that the
//! instruction accepts, the operands are written, and the result overlaps none of them.

use super::{map, two_chains, with_constant, with_number, with_word, zip};
use crate::memory::Ptr;
use crate::simd::{Isa, Level, math, with_level};
use tensorport_core::op::{Activation, BinaryOp, CompareOp, UnaryOp};
use tensorport_core::{DType, Element};

/// # Safety
/// The blocks are [valid](self).
pub unsafe fn unary(level: Level, op: UnaryOp, out: Ptr, input: Ptr, len: usize) {
    // SAFETY: each loop is typed by the dtype of `out`, which is that of `input` too.
    unsafe {
        if out.dtype != DType::F32
            || !with_level!(level, simd => approximate(simd, op, out.cast(), input.cast(), len))
        {
            with_number!(level, out.dtype, T => unary_as::<T>(op, out.cast(), input.cast(), len));
        }
    }
}

/// Runs `op` with the vectorised functions of [`math`], and says whether one of them suited.
#[inline(always)]
unsafe fn approximate(
    simd: impl Isa,
    op: UnaryOp,
    out: *mut f32,
    x: *const f32,
    len: usize,
) -> bool {
    // SAFETY: every index is below `len`, which both blocks hold.
    unsafe {
        macro_rules! run {
            ($function:path) => {
                two_chains(
                    out,
                    len,
                    #[inline(always)]
                    move |at| $function(simd, *x.add(at)),
                )
            };
        }
        let mut too_large = false;
        if matches!(op, UnaryOp::Sin | UnaryOp::Cos) {
            for at in 0..len {
                too_large |= (*x.add(at)).abs() > math::MAX_ANGLE;
            }
        }
        match op {
            UnaryOp::Exp => run!(math::exp),
            UnaryOp::Expm1 => run!(math::expm1),
            UnaryOp::Log => run!(math::log),
            UnaryOp::Log1p => run!(math::log1p),
            UnaryOp::Log2 => run!(math::log2),
            UnaryOp::Tanh => run!(math::tanh),
            UnaryOp::Erf => run!(math::erf),
            UnaryOp::Sin => run!(math::sin),
            UnaryOp::Cos => run!(math::cos),
            _ => return false,
        }
        if too_large {
            for at in (0..len).filter(|&at| (*x.add(at)).abs() > math::MAX_ANGLE) {
                *out.add(at) = (*x.add(at)).unary(op);
            }
        }
    }
    true
}

#[inline(always)]
unsafe fn unary_as<T: Element>(op: UnaryOp, out: *mut T, input: *const T, len: usize) {
    // SAFETY: `map` reads and writes `len` elements, which each block holds.
    unsafe {
        macro_rules! run {
            ($op:ident) => {
                map(out, input, len, |x| x.unary(UnaryOp::$op))
            };
        }
        let is_float = T::DTYPE.is_float();
        match op {
            UnaryOp::Neg => run!(Neg),
            UnaryOp::Abs => run!(Abs),
            UnaryOp::Not if !is_float => run!(Not),
            UnaryOp::Floor if is_float => run!(Floor),
            UnaryOp::Ceil if is_float => run!(Ceil),
            UnaryOp::Round if is_float => run!(Round),
            UnaryOp::Trunc if is_float => run!(Trunc),
            UnaryOp::Sqrt if is_float => run!(Sqrt),
            _ => unary_scalar(op, out, input, len),
        }
    }
}

/// For the instructions that no vector speeds up.
#[inline(never)]
unsafe fn unary_scalar<T: Element>(op: UnaryOp, out: *mut T, input: *const T, len: usize) {
    // SAFETY: `map` reads and writes `len` elements, which each block holds.
    unsafe { map(out, input, len, |x| x.unary(op)) }
}

/// # Safety
/// The blocks are [valid](self).
pub unsafe fn binary(level: Level, op: BinaryOp, out: Ptr, left: Ptr, right: Ptr, len: usize) {
    // SAFETY: each loop is typed by the dtype of `out`, which is that of both operands too.
    unsafe {
        if (op, out.dtype) == (BinaryOp::Pow, DType::F32) {
            return with_level!(level, simd => powers(simd, out.cast(), (left.cast(), right.cast()), len));
        }
        with_number!(level, out.dtype, T => {
            binary_as::<T>(op, out.cast(), (left.cast(), right.cast()), len)
        });
    }
}

#[inline(always)]
unsafe fn powers(simd: impl Isa, out: *mut f32, (bases, exponents): Pair<f32>, len: usize) {
    // SAFETY: `at` is below `len`, which all three blocks hold.
    unsafe {
        let mut all_ordinary = true;
        for at in 0..len {
            all_ordinary &= math::is_ordinary_power(*bases.add(at), *exponents.add(at));
            out.add(at)
                .write(math::pow(simd, *bases.add(at), *exponents.add(at)));
        }
        for at in (0..len).take_while(|_| !all_ordinary) {
            if !math::is_ordinary_power(*bases.add(at), *exponents.add(at)) {
                *out.add(at) = (*bases.add(at)).powf(*exponents.add(at));
            }
        }
    }
}

type Pair<T> = (*const T, *const T);

#[inline(always)]
unsafe fn binary_as<T: Element>(op: BinaryOp, out: *mut T, operands: Pair<T>, len: usize) {
    // SAFETY: `zip` reads and writes `len` elements, which each block holds.
    unsafe {
        macro_rules! run {
            ($op:ident) => {
                zip(out, operands, len, |a, b| a.binary(BinaryOp::$op, b))
            };
        }
        let (is_float, is_integer) = (T::DTYPE.is_float(), T::DTYPE.is_integer());
        match op {
            BinaryOp::Add if is_float || is_integer => run!(Add),
            BinaryOp::Sub if is_float || is_integer => run!(Sub),
            BinaryOp::Mul if is_float || is_integer => run!(Mul),
            BinaryOp::Min if is_float || is_integer => run!(Min),
            BinaryOp::Max if is_float || is_integer => run!(Max),
            BinaryOp::Div if is_float => run!(Div),
            BinaryOp::And if !is_float => run!(And),
            BinaryOp::Or if !is_float => run!(Or),
            BinaryOp::Xor if !is_float => run!(Xor),
            BinaryOp::Shl if is_integer => run!(Shl),
            BinaryOp::Shr if is_integer => run!(Shr),
            _ => binary_scalar(op, out, operands, len),
        }
    }
}

/// For the instructions that no vector speeds up.
#[inline(never)]
unsafe fn binary_scalar<T: Element>(op: BinaryOp, out: *mut T, operands: Pair<T>, len: usize) {
    // SAFETY: `zip` reads and writes `len` elements, which each block holds.
    unsafe { zip(out, operands, len, |a, b| a.binary(op, b)) }
}

/// # Safety
/// The blocks are [valid](self).
pub unsafe fn compare(level: Level, op: CompareOp, out: Ptr, left: Ptr, right: Ptr, len: usize) {
    // SAFETY: both operands have the dtype of `T`, and a comparison gives a `bool`.
    unsafe {
        with_number!(level, left.dtype, T => {
            compare_as::<T>(op, out.cast(), (left.cast(), right.cast()), len)
        });
    }
}

#[inline(always)]
unsafe fn compare_as<T: Element>(op: CompareOp, out: *mut bool, operands: Pair<T>, len: usize) {
    // SAFETY: `zip` reads and writes `len` elements, which each block holds.
    unsafe {
        with_constant!(op, CompareOp::{Eq, Ne, Lt, Le}, OP => {
            zip(out, operands, len, |a, b| OP.apply(a, b))
        });
    }
}

/// # Safety
/// The blocks are [valid](self).
pub unsafe fn select(level: Level, out: Ptr, [condition, yes, no]: [Ptr; 3], len: usize) {
    // SAFETY: `Word` is as wide as the elements of `out`, `yes` and `no`, and a `bool` is a byte.
    unsafe {
        with_word!(out.width(), Word => with_level!(level, _simd => {
            select_as::<Word>(out.cast(), condition.cast(), (yes.cast(), no.cast()), len)
        }));
    }
}

#[inline(always)]
unsafe fn select_as<T: Copy>(out: *mut T, condition: *const u8, (yes, no): Pair<T>, len: usize) {
    for at in 0..len {
        // SAFETY: `at` is below `len`, which all four blocks hold.
        unsafe {
            let chosen = *condition.add(at) != 0;
            out.add(at).write(std::hint::select_unpredictable(
                chosen,
                *yes.add(at),
                *no.add(at),
            ));
        }
    }
}

/// Applies `activation` in place.
///
/// # Safety
/// `values` holds `len` written f32s.
pub unsafe fn activate(level: Level, activation: Activation, values: Ptr, len: usize) {
    let values = values.cast::<f32>();
    // SAFETY: `at` is below `len`, and each f32 is read before it is replaced.
    unsafe {
        with_level!(level, simd => {
            with_constant!(activation, Activation::{Relu, Gelu, GeluTanh, Silu}, OP => {
                for at in 0..len {
                    *values.add(at) = math::activate(simd, OP, *values.add(at));
                }
            })
        });
    }
}
