//! A node's attributes, as Rust's types.

use super::Node;
use crate::file::{Attribute, ElementType};
use crate::value::{Operand, invalid};
use tensorport_runtime::{DType, Result, Tensor};

/// A type that an attribute can be read as: `i64`, `usize`, `bool`, `f32`, `f64`, `&str`, a `Vec`
/// of any of those but `bool`, [`DType`] or [`Tensor`].
pub trait FromAttribute<'a>: Sized {
    /// `None` if the node has no such attribute.
    #[doc(hidden)]
    fn read(node: &Node<'a>, name: &str) -> Result<Option<Self>>;
}

impl<'a> Node<'a> {
    /// An attribute that the node must have.
    pub fn attribute<T: FromAttribute<'a>>(&self, name: &str) -> Result<T> {
        T::read(self, name)?.ok_or_else(|| invalid(format!("attribute `{name}` is missing")))
    }

    /// An attribute, if the node has it.
    pub fn optional_attribute<T: FromAttribute<'a>>(&self, name: &str) -> Result<Option<T>> {
        T::read(self, name)
    }

    /// An attribute, or `default` if the node does not have it.
    pub fn attribute_or<T: FromAttribute<'a>>(&self, name: &str, default: T) -> Result<T> {
        Ok(T::read(self, name)?.unwrap_or(default))
    }

    pub(crate) fn tensor_attribute(&self, name: &str) -> Option<&'a Operand> {
        find(&self.definition.tensor_attributes, name)
    }

    pub(crate) fn plain_attribute(&self, name: &str) -> Option<&'a Attribute> {
        find(&self.definition.attributes, name)
    }
}

fn find<'a, T>(attributes: &'a [(String, T)], name: &str) -> Option<&'a T> {
    let found = attributes.iter().find(|(key, _)| key == name);
    found.map(|(_, value)| value)
}

/// Implements the trait from what an error calls each type, and the attributes that give one.
macro_rules! from_attribute {
    ($($T:ty, $expected:literal: $($pattern:pat => $value:expr),+;)*) => {$(
        impl<'a> FromAttribute<'a> for $T {
            fn read(node: &Node<'a>, name: &str) -> Result<Option<Self>> {
                let value = match node.plain_attribute(name) {
                    None if node.tensor_attribute(name).is_none() => return Ok(None),
                    $(Some($pattern) => $value,)+
                    _ => None,
                };
                let wrong = || invalid(format!("attribute `{name}` must be {}", $expected));
                value.map(Some).ok_or_else(wrong)
            }
        }
    )*};
}

from_attribute! {
    i64, "an integer": &Attribute::Int(it) => Some(it);
    usize, "an integer that is not negative": &Attribute::Int(it) => it.try_into().ok();
    bool, "an integer": &Attribute::Int(it) => Some(it != 0);
    f32, "a float": &Attribute::Float(it) => Some(it), &Attribute::Int(it) => Some(it as f32);
    f64, "a float": &Attribute::Float(it) => Some(it.into()), &Attribute::Int(it) => Some(it as f64);
    &'a str, "a string": Attribute::String(it) => Some(it.as_str());
    DType, "an element type that tensors have":
        &Attribute::Int(it) => it.try_into().ok().and_then(|it| ElementType(it).dtype());
    Vec<i64>, "a list of integers": Attribute::Ints(all) => Some(all.clone());
    Vec<usize>, "a list of integers that are not negative":
        Attribute::Ints(all) => all.iter().map(|&it| it.try_into().ok()).collect();
    Vec<f32>, "a list of floats": Attribute::Floats(all) => Some(all.clone());
    Vec<f64>, "a list of floats":
        Attribute::Floats(all) => Some(all.iter().map(|&it| it.into()).collect());
    Vec<&'a str>, "a list of strings":
        Attribute::Strings(all) => Some(all.iter().map(String::as_str).collect());
}

impl<'a> FromAttribute<'a> for Tensor {
    fn read(node: &Node<'a>, name: &str) -> Result<Option<Self>> {
        if node.plain_attribute(name).is_some() {
            return Err(invalid(format!("attribute `{name}` must be a tensor")));
        }
        let value = node.tensor_attribute(name);
        value.map(|it| it.tensor(node.device)).transpose()
    }
}
