//! Dot products of bytes: each 32-bit lane multiplies four pairs, and adds them up.

#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(target_arch = "x86_64")]
mod x86;

#[cfg(target_arch = "aarch64")]
pub use neon::DotProd;
#[cfg(target_arch = "x86_64")]
pub use x86::Vnni;

use super::{Isa, Portable};
use bytemuck::{Zeroable, cast, cast_slice_mut};
use pulp::Simd;
use tensorport_core::DType;

/// A vector of 32-bit lanes, each of which is an i32, two i16s or four bytes.
pub type Words<D> = <<D as Dot>::Isa as Simd>::u32s;
pub type Floats<D> = <<D as Dot>::Isa as Simd>::f32s;

/// The integer instructions of a level. A value proves that the processor has them.
pub trait Dot: Copy + Send + Sync + 'static {
    type Isa: Isa;
    const LANES: usize = <Self::Isa as Simd>::F32_LANES;
    /// Whether these are vector instructions. Plain loops take too long to compile to be unrolled.
    const IS_VECTOR: bool = true;
    /// Whether a lane's sum is two i16s, which must be [widened](Self::widen) before they overflow.
    const SUMS_PAIRS: bool = false;
    /// Whether codes may be any u8. If not, they are i8s, of which a level that sums pairs takes
    /// negative ones only in [`signed_dot`](Self::signed_dot).
    const UNSIGNED: bool = false;
    /// The dtypes of the values in the two operands of [`exact_dot`](Self::exact_dot).
    const EXACT: [DType; 2] = [DType::I8; 2];

    fn simd(self) -> Self::Isa;

    /// Calls `body` in a function of its own, compiled with these instructions.
    #[inline(always)]
    fn compiled<R>(self, body: impl FnOnce() -> R) -> R {
        self.simd().enter(body)
    }

    /// `sums + codes · x`, where the bytes of `x` are from -127 to 127.
    fn dot(self, sums: Words<Self>, codes: Words<Self>, x: Words<Self>) -> Words<Self>;

    /// `codes · x` for codes that are i8s, unless this level is [`UNSIGNED`](Self::UNSIGNED).
    #[inline(always)]
    fn signed_dot(self, codes: Words<Self>, x: Words<Self>) -> Words<Self> {
        self.dot(Zeroable::zeroed(), codes, x)
    }

    /// `totals + a · b` as i32s, for any values that 8 bits and a sign can hold.
    #[inline(always)]
    fn exact_dot(self, totals: Words<Self>, a: Words<Self>, b: Words<Self>) -> Words<Self> {
        self.dot(totals, a, b)
    }

    /// Adds each lane's sum to an i32.
    #[inline(always)]
    fn widen(self, totals: Words<Self>, sums: Words<Self>) -> Words<Self> {
        self.simd().add_u32s(totals, sums)
    }

    /// The entry of `table` for each byte, which is below 16.
    fn lookup(self, table: [u8; 16], indices: Words<Self>) -> Words<Self>;

    /// Converts i32s.
    fn to_floats(self, integers: Words<Self>) -> Floats<Self>;
}

impl Dot for Portable {
    type Isa = Self;
    const IS_VECTOR: bool = false;

    #[inline(always)]
    fn simd(self) -> Self {
        self
    }

    #[inline]
    fn dot(self, sums: Words<Self>, codes: Words<Self>, x: Words<Self>) -> Words<Self> {
        let [mut sums, codes, x]: [[i32; 4]; 3] = cast([sums, codes, x]);
        for shift in [0, 8, 16, 24] {
            for lane in 0..4 {
                let product = (codes[lane] << shift >> 24) * (x[lane] << shift >> 24);
                sums[lane] = sums[lane].wrapping_add(product);
            }
        }
        cast(sums)
    }

    #[inline]
    fn lookup(self, table: [u8; 16], indices: Words<Self>) -> Words<Self> {
        cast(cast::<_, [u8; 16]>(indices).map(|index| table[usize::from(index % 16)]))
    }

    #[inline]
    fn to_floats(self, integers: Words<Self>) -> Floats<Self> {
        cast(cast::<_, [i32; 4]>(integers).map(|integer| integer as f32))
    }
}

/// # Safety
/// `from` points to one integer for each lane.
#[inline(always)]
pub unsafe fn widen<D: Dot, T: Copy + Into<u32>>(from: *const T) -> Words<D> {
    let mut vector = [Words::<D>::zeroed()];
    for (lane, value) in cast_slice_mut::<_, u32>(&mut vector).iter_mut().enumerate() {
        // SAFETY: `lane` is below the number of lanes.
        *value = unsafe { from.add(lane).read_unaligned() }.into();
    }
    vector[0]
}
