//! How numbers, strings and arrays lie in a header: little-endian, each list after its length.

use crate::error::{Cause, Result};
use crate::value::{Array, Strings, Value, with_scalars};

/// The header of a model with 260,000 tokens takes about 15 MB.
pub(crate) const LARGEST_HEADER: usize = 100_000_000;
const DEEPEST_ARRAY: usize = 8;

const STRING: u32 = 8;
const ARRAY: u32 = 9;

/// A type of a fixed size.
pub(crate) trait Scalar: Copy {
    /// `bytes` has the size of this type.
    fn decode(bytes: &[u8]) -> Self;
    fn encode(self, out: &mut Vec<u8>);
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Scalar for $type {
            fn decode(bytes: &[u8]) -> Self {
                let mut array = [0; size_of::<Self>()];
                array.copy_from_slice(bytes);
                Self::from_le_bytes(array)
            }

            fn encode(self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }
        }
    )*};
}
numbers!(u8, i8, u16, i16, u32, i32, u64, i64, f32, f64);

impl Scalar for bool {
    fn decode(bytes: &[u8]) -> Self {
        bytes[0] != 0
    }

    fn encode(self, out: &mut Vec<u8>) {
        out.push(self.into());
    }
}

/// Reads a header. Every length is checked against the bytes that are left before it is used.
pub(crate) struct Cursor<'a> {
    /// The start of the file, up to [`LARGEST_HEADER`].
    bytes: &'a [u8],
    file_size: u64,
    pub(crate) position: usize,
    /// What is being read, for errors.
    pub(crate) subject: String,
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(bytes: &'a [u8], file_size: u64) -> Self {
        Self {
            bytes,
            file_size,
            position: 0,
            subject: "its header".into(),
        }
    }

    /// `count`, if that many items of at least `item_bytes` can follow.
    pub(crate) fn room_for(&self, count: u64, item_bytes: usize) -> Result<usize, Cause> {
        let needed = self.position as u128 + u128::from(count) * item_bytes as u128;
        if needed <= self.bytes.len() as u128 {
            return Ok(count as usize);
        }
        let (what, size) = (self.subject.clone(), self.file_size);
        Err(match needed > size.into() {
            true => Cause::Truncated { what, size, needed },
            false => Cause::Corrupt(format!(
                "{what} takes the header past its limit of {LARGEST_HEADER} bytes"
            )),
        })
    }

    fn take(&mut self, count: u64, item_bytes: usize) -> Result<&'a [u8], Cause> {
        let start = self.position;
        self.position += self.room_for(count, item_bytes)? * item_bytes;
        Ok(&self.bytes[start..self.position])
    }

    pub(crate) fn scalar<T: Scalar>(&mut self) -> Result<T, Cause> {
        self.take(1, size_of::<T>()).map(T::decode)
    }

    pub(crate) fn scalars<T: Scalar>(&mut self, count: u64) -> Result<Vec<T>, Cause> {
        let bytes = self.take(count, size_of::<T>())?;
        Ok(bytes.chunks_exact(size_of::<T>()).map(T::decode).collect())
    }

    pub(crate) fn string(&mut self) -> Result<&'a [u8], Cause> {
        let len = self.scalar()?;
        self.take(len, 1)
    }

    fn strings(&mut self, count: u64) -> Result<Strings, Cause> {
        let count = self.room_for(count, size_of::<u64>())?;
        (0..count).map(|_| self.string()).collect()
    }

    fn arrays(&mut self, count: u64, depth: usize) -> Result<Vec<Array>, Cause> {
        if depth == DEEPEST_ARRAY {
            return Err(self.corrupt(format!("nests arrays more than {DEEPEST_ARRAY} deep")));
        }
        let count = self.room_for(count, size_of::<u32>() + size_of::<u64>())?;
        (0..count).map(|_| self.array(depth + 1)).collect()
    }

    pub(crate) fn corrupt(&self, predicate: impl std::fmt::Display) -> Cause {
        Cause::Corrupt(format!("{} {predicate}", self.subject))
    }
}

pub(crate) fn encode_string(string: impl AsRef<[u8]>, out: &mut Vec<u8>) {
    (string.as_ref().len() as u64).encode(out);
    out.extend_from_slice(string.as_ref());
}

macro_rules! values {
    ($($variant:ident $scalar:ident $id:literal),*) => {
        impl Cursor<'_> {
            pub(crate) fn value(&mut self) -> Result<Value, Cause> {
                Ok(match self.scalar()? {
                    $($id => Value::$variant(self.scalar()?),)*
                    STRING => Value::String(String::from_utf8_lossy(self.string()?).into()),
                    ARRAY => Value::Array(self.array(1)?),
                    id => return Err(self.corrupt(format!("has the unknown type {id}"))),
                })
            }

            fn array(&mut self, depth: usize) -> Result<Array, Cause> {
                Ok(match (self.scalar()?, self.scalar()?) {
                    $(($id, count) => Array::$variant(self.scalars(count)?),)*
                    (STRING, count) => Array::String(self.strings(count)?),
                    (ARRAY, count) => Array::Array(self.arrays(count, depth)?),
                    (id, _) => return Err(self.corrupt(format!("has the unknown type {id}"))),
                })
            }
        }

        pub(crate) fn encode_value(value: &Value, out: &mut Vec<u8>) {
            match value {
                $(Value::$variant(scalar) => {
                    u32::encode($id, out);
                    scalar.encode(out);
                })*
                Value::String(text) => {
                    STRING.encode(out);
                    encode_string(text, out);
                }
                Value::Array(array) => {
                    ARRAY.encode(out);
                    encode_array(array, out);
                }
            }
        }

        fn encode_array(array: &Array, out: &mut Vec<u8>) {
            let id = match array {
                $(Array::$variant(_) => $id,)*
                Array::String(_) => STRING,
                Array::Array(_) => ARRAY,
            };
            id.encode(out);
            (array.len() as u64).encode(out);
            match array {
                $(Array::$variant(items) => items.iter().for_each(|it| it.encode(out)),)*
                Array::String(items) => items.iter().for_each(|it| encode_string(it, out)),
                Array::Array(items) => items.iter().for_each(|it| encode_array(it, out)),
            }
        }
    };
}
with_scalars!(values);
