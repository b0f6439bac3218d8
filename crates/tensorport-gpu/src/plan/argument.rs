//! A kernel's arguments, declared once for the host and the device.

use super::View;
use crate::compile::{Comptime, Constant, Decoder};
use crate::shader::{Bits, BitsExpand, Divisor, DivisorExpand, Memory, MemoryExpand};
use crate::shader::{Shape, ShapeExpand, Strides, StridesExpand, sequence};
use cubecl::prelude::*;

/// Declares a struct that a kernel takes, and after `from` the struct that the host fills for it.
///
/// Both have the same fields. On the host each has its type's [`Argument::Host`]. The fields under
/// `comptime` are known while the kernel is compiled, so each value makes another kernel.
macro_rules! arguments {
    (
        $(#[$doc:meta])*
        $vis:vis struct $name:ident from $host:ident {
            $($(#[$field_doc:meta])* $field_vis:vis $field:ident: $field_type:ty,)*
        } $(comptime {
            $($(#[$constant_doc:meta])* $constant_vis:vis $constant:ident: $constant_type:ty,)*
        })?
    ) => {
        $(#[$doc])*
        #[derive(cubecl::prelude::CubeType)]
        $vis struct $name {
            $($(#[$field_doc])* $field_vis $field: $field_type,)*
            $($($(#[$constant_doc])* #[cube(comptime)] $constant_vis $constant: $constant_type,)*)?
        }

        $vis struct $host {
            $($field_vis $field: <$field_type as $crate::plan::Argument>::Host,)*
            $($($constant_vis $constant: $constant_type,)*)?
        }

        impl $crate::plan::Arguments for $host {
            type Device = $name;
        }

        impl $crate::plan::Argument for $name {
            type Host = $host;

            fn encode(host: $host, encoder: &mut $crate::plan::Encoder) {
                $(<$field_type as $crate::plan::Argument>::encode(host.$field, encoder);)*
                $($(encoder.constant(host.$constant);)*)?
            }

            fn decode(decoder: &mut $crate::compile::Decoder<'_>) -> Self::ExpandType {
                Self::ExpandType {
                    $($field: <$field_type as $crate::plan::Argument>::decode(decoder),)*
                    $($($constant: decoder.constant(),)*)?
                }
            }
        }
    };
}

pub(crate) use arguments;

/// A type that a kernel can take.
pub(crate) trait Argument: CubeType {
    /// What the host gives for it.
    type Host;

    fn encode(host: Self::Host, encoder: &mut Encoder);
    fn decode(decoder: &mut Decoder<'_>) -> Self::ExpandType;
}

/// The host's struct of an [`arguments!`].
pub(crate) trait Arguments: Sized {
    type Device: Argument<Host = Self>;
}

/// A run-time argument, before the width of a size is chosen.
pub(super) enum Value {
    Memory(Box<Access>),
    Size(isize),
    Word(u32),
    Scalar(LaunchScalar),
}

/// Collects a kernel's arguments.
pub(crate) struct Encoder {
    pub(super) values: Vec<Value>,
    pub(super) constants: Vec<Constant>,
    /// The largest number that the kernel holds in a `usize`.
    pub(super) reach: usize,
    /// The elements of all bound views.
    pub(super) elements: usize,
}

impl Encoder {
    /// One with room for the arguments of most kernels.
    pub(super) fn new() -> Self {
        Self {
            values: Vec::with_capacity(60),
            constants: Vec::with_capacity(32),
            reach: 0,
            elements: 0,
        }
    }

    pub fn constant(&mut self, value: impl Comptime) {
        self.constants.push(Constant::new(value));
    }
}

/// A view, and how a kernel uses it.
pub(crate) struct Access {
    pub view: View,
    pub vec_size: usize,
    pub written: bool,
}

impl View {
    /// To be read `vec_size` elements at a time: see [`is_vectorizable`](Self::is_vectorizable).
    pub fn read(&self, vec_size: usize) -> Access {
        Access {
            view: self.clone(),
            vec_size,
            written: false,
        }
    }

    /// To be written, and perhaps read, `vec_size` elements at a time.
    pub fn write(&self, vec_size: usize) -> Access {
        Access {
            written: true,
            ..self.read(vec_size)
        }
    }
}

impl Argument for Memory {
    type Host = Access;

    fn encode(access: Access, encoder: &mut Encoder) {
        Reach::encode(access.view.layout.span().len(), encoder);
        encoder.elements = encoder.elements.saturating_add(access.view.layout.numel());
        encoder.values.push(Value::Memory(access.into()));
    }

    fn decode(decoder: &mut Decoder<'_>) -> MemoryExpand {
        decoder.memory()
    }
}

/// Passes nothing. The host says how large a `usize` the kernel computes, so that those get 64 bits
/// if need be. Sizes, shapes, memory and the number of threads say so themselves.
pub(crate) type Reach = ();

impl Argument for Reach {
    type Host = usize;

    fn encode(largest: usize, encoder: &mut Encoder) {
        encoder.reach = encoder.reach.max(largest);
    }

    fn decode(_: &mut Decoder<'_>) {}
}

/// A size, or a [stride](View::stride).
impl Argument for usize {
    type Host = usize;

    fn encode(size: usize, encoder: &mut Encoder) {
        Reach::encode((size as isize).unsigned_abs(), encoder);
        encoder.values.push(Value::Size(size as isize));
    }

    fn decode(decoder: &mut Decoder<'_>) -> NativeExpand<usize> {
        decoder.size()
    }
}

impl Argument for u32 {
    type Host = u32;

    fn encode(word: u32, encoder: &mut Encoder) {
        encoder.values.push(Value::Word(word));
    }

    fn decode(decoder: &mut Decoder<'_>) -> NativeExpand<u32> {
        decoder.word()
    }
}

/// The scalar at this position among those that each launch brings.
#[derive(Clone, Copy)]
pub(crate) struct LaunchScalar(pub usize);

impl Argument for Bits {
    type Host = LaunchScalar;

    fn encode(scalar: LaunchScalar, encoder: &mut Encoder) {
        encoder.values.push(Value::Scalar(scalar));
    }

    fn decode(decoder: &mut Decoder<'_>) -> BitsExpand {
        BitsExpand {
            low: decoder.word(),
            high: decoder.word(),
        }
    }
}

impl Argument for Divisor {
    type Host = usize;

    fn encode(size: usize, encoder: &mut Encoder) {
        let divisor = size.clamp(1, 1 << 31) as u64;
        let shift = divisor.next_power_of_two().trailing_zeros();
        let multiplier = (((1 << shift) - divisor) << 32) / divisor + 1;
        usize::encode(size, encoder);
        encoder
            .values
            .extend([multiplier as u32, shift].map(Value::Word));
    }

    fn decode(decoder: &mut Decoder<'_>) -> DivisorExpand {
        DivisorExpand {
            size: decoder.size(),
            multiplier: decoder.word(),
            shift: decoder.word(),
        }
    }
}

/// One axis or more. Each rank makes another kernel: see [`pad_rank`](super::pad_rank).
impl Argument for Shape {
    type Host = Vec<usize>;

    fn encode(mut shape: Vec<usize>, encoder: &mut Encoder) {
        usize::encode(shape.iter().product(), encoder);
        shape.reverse();
        shape.pop();
        Sequence::<Divisor>::encode(shape, encoder);
    }

    fn decode(decoder: &mut Decoder<'_>) -> ShapeExpand {
        ShapeExpand {
            count: decoder.size(),
            inner: Sequence::<Divisor>::decode(decoder),
        }
    }
}

impl Argument for Strides {
    type Host = Vec<isize>;

    fn encode(strides: Vec<isize>, encoder: &mut Encoder) {
        Sequence::<usize>::encode(strides.into_iter().map(|it| it as usize).collect(), encoder);
    }

    fn decode(decoder: &mut Decoder<'_>) -> StridesExpand {
        StridesExpand {
            per_axis: Sequence::<usize>::decode(decoder),
        }
    }
}

/// Each length makes another kernel.
impl<T: Argument> Argument for Sequence<T> {
    type Host = Vec<T::Host>;

    fn encode(items: Self::Host, encoder: &mut Encoder) {
        encoder.constant(items.len());
        items.into_iter().for_each(|item| T::encode(item, encoder));
    }

    fn decode(decoder: &mut Decoder<'_>) -> SequenceExpand<T> {
        let (scope, len) = (decoder.scope, decoder.constant::<usize>());
        sequence::<T>(scope, (0..len).map(|_| T::decode(decoder)))
    }
}

/// `Some` and `None` make different kernels.
impl<T: Argument> Argument for ComptimeOption<T> {
    type Host = Option<T::Host>;

    fn encode(item: Self::Host, encoder: &mut Encoder) {
        encoder.constant(item.is_some());
        item.into_iter().for_each(|item| T::encode(item, encoder));
    }

    fn decode(decoder: &mut Decoder<'_>) -> ComptimeOptionExpand<T> {
        match decoder.constant() {
            true => ComptimeOptionExpand::Some(T::decode(decoder)),
            false => ComptimeOptionExpand::None,
        }
    }
}
