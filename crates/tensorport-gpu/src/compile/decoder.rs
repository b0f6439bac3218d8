//! A kernel's arguments, as it receives them.

use crate::shader::{BitsExpand, Format, MemoryExpand, parameter, to_size};
use cubecl::prelude::*;
use std::hash::{Hash, Hasher};
use std::{any::Any, fmt, fmt::Debug, slice::Iter, sync::Arc};

/// A type whose values may be compile-time arguments.
pub(crate) trait Comptime: Any + Debug + Send + Sync {
    fn equals(&self, other: &dyn Any) -> bool;
    fn feed(&self, hasher: &mut dyn Hasher);
}

impl<T: Any + Debug + Eq + Hash + Send + Sync> Comptime for T {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn feed(&self, mut hasher: &mut dyn Hasher) {
        self.hash(&mut hasher);
    }
}

/// A compile-time argument of any type. Each value makes another kernel.
#[derive(Clone)]
pub(crate) enum Constant {
    // Most are one of these two, which need no allocation.
    Size(usize),
    Flag(bool),
    Other(Arc<dyn Comptime>),
}

impl Constant {
    pub fn new(value: impl Comptime) -> Self {
        let any = &value as &dyn Any;
        match (any.downcast_ref(), any.downcast_ref()) {
            (Some(&size), _) => Self::Size(size),
            (_, Some(&flag)) => Self::Flag(flag),
            _ => Self::Other(Arc::new(value)),
        }
    }

    fn value(&self) -> &dyn Comptime {
        match self {
            Self::Size(size) => size,
            Self::Flag(flag) => flag,
            Self::Other(value) => &**value,
        }
    }
}

impl Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value().fmt(f)
    }
}

impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        self.value().equals(other.value())
    }
}

impl Eq for Constant {}

impl Hash for Constant {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.value().feed(hasher);
    }
}

/// Hands out a kernel's bindings, constants and parameter words, each in the order of encoding.
pub(crate) struct Decoder<'a> {
    pub scope: &'a Scope,
    pub(super) formats: Iter<'a, Format>,
    pub(super) constants: Iter<'a, Constant>,
    /// Whether a size takes two words.
    pub(super) wide: bool,
    pub(super) next_word: usize,
}

impl Decoder<'_> {
    pub fn word(&mut self) -> NativeExpand<u32> {
        self.next_word += 1;
        parameter::expand(self.scope, self.next_word - 1)
    }

    pub fn size(&mut self) -> NativeExpand<usize> {
        let low = self.word();
        let high = if self.wide { self.word() } else { 0u32.into() };
        to_size::expand(self.scope, BitsExpand { low, high })
    }

    pub fn memory(&mut self) -> MemoryExpand {
        let format = *self.formats.next().expect("a binding was encoded here");
        MemoryExpand {
            offset: self.size(),
            format,
        }
    }

    pub fn constant<T: Any + Clone>(&mut self) -> T {
        let value = self
            .constants
            .next()
            .and_then(|it| (it.value() as &dyn Any).downcast_ref());
        T::clone(value.expect("a constant of this type was encoded here"))
    }
}
