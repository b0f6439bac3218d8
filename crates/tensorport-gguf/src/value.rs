//! The values of a file's metadata.

use std::fmt;

/// An array of strings, in one allocation. They are bytes, since a token need not be UTF-8.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Strings {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Strings {
    /// The number of strings.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The string at `index`.
    pub fn get(&self, index: usize) -> Option<&[u8]> {
        (index < self.len()).then(|| self.at(index))
    }

    /// The strings in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        (0..self.len()).map(|index| self.at(index))
    }

    /// Adds a string at the end.
    pub fn push(&mut self, string: impl AsRef<[u8]>) {
        self.bytes.extend_from_slice(string.as_ref());
        self.ends.push(self.bytes.len());
    }

    fn at(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start..self.ends[index]]
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for Strings {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut strings = Self::default();
        items.into_iter().for_each(|item| strings.push(item));
        strings
    }
}

impl fmt::Debug for Strings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let texts = self.iter().map(String::from_utf8_lossy);
        f.debug_list().entries(texts).finish()
    }
}

/// Calls a macro with each type of a fixed size: its variant, its Rust type and its number.
macro_rules! with_scalars {
    ($then:ident) => {
        $then! {
            U8 u8 0, I8 i8 1, U16 u16 2, I16 i16 3, U32 u32 4, I32 i32 5, F32 f32 6, Bool bool 7,
            U64 u64 10, I64 i64 11, F64 f64 12
        }
    };
}
pub(crate) use with_scalars;

macro_rules! define_values {
    ($($variant:ident $scalar:ident $id:literal),*) => {
        /// The value of one key. Make one with `into`, from a number, a text or a `Vec`.
        #[derive(Clone, Debug, PartialEq)]
        #[allow(missing_docs, reason = "each is GGUF's type of that name")]
        pub enum Value {
            $($variant($scalar),)*
            /// Bytes that are not UTF-8 are read as U+FFFD.
            String(String),
            Array(Array),
        }

        /// Values of one type.
        #[derive(Clone, Debug, PartialEq)]
        #[allow(missing_docs, reason = "each is GGUF's type of that name")]
        pub enum Array {
            $($variant(Vec<$scalar>),)*
            String(Strings),
            Array(Vec<Array>),
        }

        impl Value {
            /// Its type's name, such as `u32`, `string` or `array of f32`.
            pub fn type_name(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => stringify!($scalar),)*
                    Self::String(_) => "string",
                    $(Self::Array(Array::$variant(_)) => concat!("array of ", stringify!($scalar)),)*
                    Self::Array(Array::String(_)) => "array of strings",
                    Self::Array(Array::Array(_)) => "array of arrays",
                }
            }
        }

        impl Array {
            /// The number of elements.
            pub fn len(&self) -> usize {
                match self {
                    $(Self::$variant(items) => items.len(),)*
                    Self::String(items) => items.len(),
                    Self::Array(items) => items.len(),
                }
            }

            /// A copy of each element.
            pub fn iter(&self) -> impl ExactSizeIterator<Item = Value> {
                (0..self.len()).map(move |index| match self {
                    $(Self::$variant(items) => Value::$variant(items[index]),)*
                    Self::String(items) => String::from_utf8_lossy(items.at(index)).as_ref().into(),
                    Self::Array(items) => Value::Array(items[index].clone()),
                })
            }
        }

        $(
            impl From<$scalar> for Value {
                fn from(value: $scalar) -> Self {
                    Self::$variant(value)
                }
            }

            impl From<Vec<$scalar>> for Value {
                fn from(items: Vec<$scalar>) -> Self {
                    Self::Array(Array::$variant(items))
                }
            }
        )*
    };
}
with_scalars!(define_values);

impl Array {
    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl Value {
    pub(crate) fn integer(&self) -> Option<i128> {
        Some(match *self {
            Self::U8(it) => it.into(),
            Self::I8(it) => it.into(),
            Self::U16(it) => it.into(),
            Self::I16(it) => it.into(),
            Self::U32(it) => it.into(),
            Self::I32(it) => it.into(),
            Self::U64(it) => it.into(),
            Self::I64(it) => it.into(),
            _ => return None,
        })
    }

    /// How an error describes it.
    pub(crate) fn summary(&self) -> String {
        match self.integer() {
            Some(integer) => format!("the {} {integer}", self.type_name()),
            None => format!("of type {}", self.type_name()),
        }
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::String(text)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl From<Strings> for Value {
    fn from(strings: Strings) -> Self {
        Self::Array(Array::String(strings))
    }
}

/// A type that a [`Value`] can be read as. Writers differ in the widths that they choose, so an
/// integer is read as any type that holds it.
pub trait FromValue<'a>: Sized {
    /// The value as this type, if it is one.
    fn from_value(value: &'a Value) -> Option<Self>;

    /// How an error describes this type.
    fn expected() -> String;
}

macro_rules! from_value {
    ($($type:ty: $expected:expr, $convert:expr;)*) => {$(
        impl<'a> FromValue<'a> for $type {
            fn from_value(value: &'a Value) -> Option<Self> {
                let convert: fn(&'a Value) -> Option<Self> = $convert;
                convert(value)
            }

            fn expected() -> String {
                $expected.into()
            }
        }
    )*};
}

macro_rules! from_integer {
    ($($type:ty),*) => {
        from_value! {$(
            $type: format!("an integer from {} to {}", Self::MIN, Self::MAX),
                |value| value.integer()?.try_into().ok();
        )*}
    };
}

from_integer!(u8, i8, u16, i16, u32, i32, u64, i64, usize);

from_value! {
    f64: "a number", |value| match *value {
        Value::F32(it) => Some(it.into()),
        Value::F64(it) => Some(it),
        _ => Some(value.integer()? as f64),
    };
    f32: "a number", |value| Some(f64::from_value(value)? as f32);
    bool: "a bool", |value| match *value {
        Value::Bool(it) => Some(it),
        _ => None,
    };
    &'a str: "a string", |value| match value {
        Value::String(it) => Some(it),
        _ => None,
    };
    &'a Strings: "an array of strings", |value| match value {
        Value::Array(Array::String(it)) => Some(it),
        _ => None,
    };
}

impl<T: for<'a> FromValue<'a>> FromValue<'_> for Vec<T> {
    fn from_value(value: &Value) -> Option<Self> {
        match value {
            Value::Array(items) => items.iter().map(|it| T::from_value(&it)).collect(),
            _ => None,
        }
    }

    fn expected() -> String {
        format!("an array in which each is {}", T::expected())
    }
}
