//! Loads and stores of any dtype, one element or several at a time.

use super::{Bits, Format, cast, from_number, half, is_pair, sequence, to_number, wrap};
use cubecl::ir::dialect::{memory::IndexOp, vector::CompositeConstructOp};
use cubecl::ir::{ExpandValue, pliron::value::Value};
use cubecl::prelude::*;
use tensorport_core::DType;

/// A view that a pass bound.
///
/// A position counts elements from the view's offset, so it is a sum of coordinates times strides,
/// and wraps when it is negative. An access is one vector, of the size that was bound.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub(crate) struct Memory {
    pub offset: usize,
    #[cube(comptime)]
    pub format: Format,
}

#[cube]
impl Memory {
    pub fn dtype(&self) -> comptime_type!(DType) {
        intrinsic!(|_| self.format.dtype)
    }

    pub fn vec_size(&self) -> comptime_type!(usize) {
        intrinsic!(|_| self.format.vec_size)
    }

    /// A vector as it lies in memory, packed into words. If it fills less than one, the rest of
    /// it holds anything.
    pub fn load_words(&self, position: usize) -> Sequence<u32> {
        let format = comptime![self.format];
        let per_unit = comptime![format.unit / format.dtype.bytes_for(1)];
        let element = self.offset + position;
        let unit = element / per_unit;
        let mut words = Sequence::<u32>::new();
        if comptime![format.is_atomic()] {
            words.push(atomic_word(format, unit).load() >> bit_in_word(format, element));
        } else if comptime![format.is_packed()] {
            let whole = read_unit(format, unit);
            words.push(whole[0usize] >> bit_in_word(format, element));
        } else {
            #[unroll]
            for next in 0..comptime![format.bytes() / format.unit] {
                for word in read_unit(format, unit + next) {
                    words.push(word);
                }
            }
        }
        words
    }

    /// [`load_words`](Self::load_words) so many vectors further on. Loads from one position then
    /// share its address, and differ by an immediate offset.
    pub fn load_words_ahead(&self, position: usize, #[comptime] vectors: usize) -> Sequence<u32> {
        let format = comptime![self.format];
        if comptime![format.bytes() == format.unit && !format.is_atomic()] {
            let unit = (self.offset + position) / comptime![format.vec_size];
            read_unit(format, unit + vectors)
        } else {
            self.load_words(position + comptime![vectors * format.vec_size])
        }
    }

    /// The reverse of [`load_words`](Self::load_words). A word's spare bits must be 0.
    pub fn store_words(&self, position: usize, words: &Sequence<u32>) {
        let format = comptime![self.format];
        let per_unit = comptime![format.unit / format.dtype.bytes_for(1)];
        let element = self.offset + position;
        let unit = element / per_unit;
        if comptime![format.is_packed()] {
            let shift = bit_in_word(format, element);
            let mask = comptime![(1u32 << (8 * format.bytes())) - 1];
            let word = atomic_word(format, unit);
            word.fetch_and(!(mask << shift));
            word.fetch_or(words[0usize] << shift);
        } else {
            #[unroll]
            for next in 0..comptime![format.bytes() / format.unit] {
                write_unit(
                    format,
                    unit + next,
                    words,
                    comptime![next * format.unit / 4],
                );
            }
        }
    }

    pub fn load_bits(&self, position: usize) -> Sequence<Bits> {
        self.unpack(&self.load_words(position))
    }

    fn unpack(&self, words: &Sequence<u32>) -> Sequence<Bits> {
        let dtype = self.dtype().comptime();
        let mut values = Sequence::<Bits>::new();
        #[unroll]
        for i in 0..comptime![self.format.vec_size] {
            let byte = comptime![dtype.bytes_for(i)];
            let at = comptime![byte / 4];
            if comptime![is_pair(dtype)] {
                let next = comptime![at + 1];
                values.push(Bits {
                    low: words[at],
                    high: words[next],
                });
            } else {
                values.push(wrap(words[at] >> comptime![8 * (byte % 4) as u32], dtype));
            }
        }
        values
    }

    pub fn store_bits(&self, position: usize, values: &Sequence<Bits>) {
        let format = comptime![self.format];
        let width = comptime![format.dtype.bytes_for(1)];
        let mut words = Sequence::<u32>::new();
        if comptime![width == 8] {
            #[unroll]
            for i in 0..comptime![format.vec_size] {
                let value = values[i];
                words.push(value.low);
                words.push(value.high);
            }
        } else {
            let per_word = comptime![format.vec_size.min(4 / width)];
            #[unroll]
            for word in 0..comptime![format.vec_size / per_word] {
                words.push(pack(
                    values,
                    comptime![word * per_word],
                    per_word,
                    format.dtype,
                ));
            }
        }
        self.store_words(position, &words);
    }

    /// Stores values of another dtype, cast to the memory's.
    pub fn store_from(&self, position: usize, values: &Sequence<Bits>, #[comptime] dtype: DType) {
        let format = comptime![self.format];
        if comptime![dtype == DType::F32 && format.dtype.is_half() && format.vec_size > 1] {
            let mut words = Sequence::<u32>::new();
            #[unroll]
            for word in 0..format.vec_size / 2usize {
                let even = 2usize * word;
                let odd = even + 1usize;
                words.push(half::narrow_two(values[even], values[odd], format.dtype));
            }
            self.store_words(position, &words);
        } else {
            let mut stored = Sequence::<Bits>::new();
            #[unroll]
            for i in 0..format.vec_size {
                stored.push(cast(values[i], dtype, format.dtype));
            }
            self.store_bits(position, &stored);
        }
    }

    /// The one element of memory whose vectors have one.
    pub fn get(&self, position: usize) -> Bits {
        let values = self.load_bits(position);
        values[0usize]
    }

    pub fn set(&self, position: usize, value: Bits) {
        self.store_bits(position, &seq![value]);
    }

    /// [`get`](Self::get) as a number: see [`to_number`].
    pub fn load<E: CubePrimitive>(&self, position: usize) -> E {
        to_number::<E>(self.get(position), self.dtype().comptime())
    }

    pub fn store<E: CubePrimitive>(&self, position: usize, number: E) {
        self.set(position, from_number::<E>(number, self.dtype().comptime()));
    }

    /// A vector, as numbers.
    pub fn load_vector<E: CubePrimitive>(&self, position: usize) -> Array<E> {
        self.numbers::<E>(&self.load_words(position))
    }

    /// The numbers in what [`load_words`](Self::load_words) gave. With the two apart, a kernel can
    /// start several loads before it waits for one.
    pub fn numbers<E: CubePrimitive>(&self, words: &Sequence<u32>) -> Array<E> {
        let values = self.unpack(words);
        let mut numbers = Array::<E>::new(comptime![self.format.vec_size]);
        #[unroll]
        for i in 0..comptime![self.format.vec_size] {
            numbers[i] = to_number::<E>(values[i], self.dtype().comptime());
        }
        numbers
    }

    pub fn store_vector<E: CubePrimitive>(&self, position: usize, numbers: &Array<E>) {
        let wide = comptime![self.format.dtype.compute_dtype()];
        let mut values = Sequence::<Bits>::new();
        #[unroll]
        for i in 0..comptime![self.format.vec_size] {
            values.push(from_number::<E>(numbers[i], wide));
        }
        self.store_from(position, &values, wide);
    }
}

/// The word that holds `count` values from `first` on.
#[cube]
fn pack(
    values: &Sequence<Bits>,
    #[comptime] first: usize,
    #[comptime] count: usize,
    #[comptime] dtype: DType,
) -> u32 {
    let bits = comptime![8 * dtype.bytes_for(1) as u32];
    let value = values[first];
    let own = if comptime![matches!(dtype, DType::I8 | DType::I16)] {
        value.low & comptime![(1u32 << bits) - 1]
    } else {
        value.low
    };
    if comptime![count == 1] {
        own
    } else {
        own | (pack(values, comptime![first + 1], comptime![count - 1], dtype) << bits)
    }
}

#[cube]
fn bit_in_word(#[comptime] format: Format, element: usize) -> u32 {
    (u32::cast_from(element) * comptime![8 * format.dtype.bytes_for(1) as u32]) & 31u32
}

pub(super) fn address(scope: &Scope, format: Format, unit: NativeExpand<usize>) -> Value {
    let (array, unit) = (scope.kernel_arg(format.binding), unit.read_value(scope));
    scope.register_with_result(&IndexOp::maybe_checked(scope.ctx_mut(), array, unit, false))
}

#[cube]
fn atomic_word(#[comptime] format: Format, unit: usize) -> Atomic<u32> {
    intrinsic!(|scope| address(scope, format, unit).into())
}

#[cube]
fn read_unit(#[comptime] format: Format, unit: usize) -> Sequence<u32> {
    intrinsic!(|scope| {
        let whole = ExpandValue::from(address(scope, format, unit)).read_value(scope);
        let words = (0..format.unit.div_ceil(4)).map(|at| match format.unit {
            ..=4 => cast_value(scope, whole, u32::__expand_as_type(scope)).into(),
            _ => scope.extract_field(whole, at).into(),
        });
        sequence::<u32>(scope, words)
    })
}

/// Writes the words from `first` on.
#[cube]
fn write_unit(
    #[comptime] format: Format,
    unit: usize,
    words: &Sequence<u32>,
    #[comptime] first: usize,
) {
    intrinsic!(|scope| {
        let words = words
            .iter_cloned()
            .skip(first)
            .take(format.unit.div_ceil(4));
        let words: Vec<_> = words.map(|word| word.read_value(scope)).collect();
        let ty = format.unit_type(scope);
        let whole = match words[..] {
            [word] => cast_value(scope, word, ty),
            _ => scope.register_with_result(&CompositeConstructOp::new(scope.ctx_mut(), ty, words)),
        };
        assign::expand_element(scope, whole.into(), address(scope, format, unit).into());
    })
}
