//! The sizes that symbols stand for.

use super::Dim;
use super::terms::{Factor, substitute};
use crate::layout::PerAxis;
use crate::{Error, Result};
use std::collections::BTreeMap;
use std::sync::Arc;

/// What each symbol stands for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bindings(BTreeMap<String, Dim>);

impl Bindings {
    /// No symbol bound, for a caller that only reads them.
    pub const NONE: &Self = &Self(BTreeMap::new());

    /// No symbol bound.
    pub fn new() -> Self {
        Self::default()
    }

    /// Binds `symbol` to `size`.
    pub fn with(mut self, symbol: &str, size: usize) -> Self {
        self.0.insert(symbol.into(), size.into());
        self
    }

    /// The size that `symbol` stands for, if that is known.
    pub fn get(&self, symbol: &str) -> Option<usize> {
        self.0.get(symbol)?.fixed()
    }

    /// Each symbol whose size is known, with that size.
    pub fn sizes(&self) -> impl Iterator<Item = (&str, usize)> {
        self.0
            .iter()
            .filter_map(|(name, dim)| Some((name.as_str(), dim.fixed()?)))
    }

    /// The size of `dim`, or an error if it has an unbound symbol or is negative.
    #[inline]
    pub fn size_of(&self, dim: &Dim) -> Result<usize> {
        let unknown =
            || Error::invalid_argument("shape", format!("`{dim}` is unbound or negative"));
        dim.evaluate(self).ok_or_else(unknown)
    }

    /// The [size](Self::size_of) of each dim.
    #[inline]
    pub fn sizes_of(&self, dims: &[Dim]) -> Result<PerAxis<usize>> {
        let mut sizes = PerAxis::new();
        for dim in dims {
            sizes.push(self.size_of(dim)?);
        }
        Ok(sizes)
    }

    /// `dim`, with each bound symbol replaced by what it stands for.
    pub fn resolve(&self, dim: &Dim) -> Dim {
        let Some(terms) = dim.polynomial() else {
            return dim.clone();
        };
        if let Some(size) = dim.evaluate(self) {
            return Dim::Fixed(size);
        }
        let value = |name: &Arc<str>| match self.0.get(&**name) {
            Some(bound) => bound.terms(),
            None => Some(Factor::Symbol(name.clone()).into()),
        };
        substitute(terms, &value)
            .and_then(Dim::from_terms)
            .unwrap_or(Dim::Fixed(usize::MAX))
    }

    /// Makes two dims equal by binding a symbol, and says whether that was possible.
    pub(crate) fn equate(&mut self, left: &Dim, right: &Dim) -> bool {
        let (left, right) = (self.resolve(left), self.resolve(right));
        left == right || self.bind(&right, &left) || self.bind(&left, &right)
    }

    fn bind(&mut self, symbol: &Dim, value: &Dim) -> bool {
        let name = symbol
            .as_symbol()
            .filter(|name| value.symbols().all(|it| it != *name));
        let Some(name) = name else { return false };
        // No value mentions a bound symbol, so that one substitution resolves any dim.
        let only = Self(BTreeMap::from([(name.into(), value.clone())]));
        self.0.values_mut().for_each(|dim| *dim = only.resolve(dim));
        self.0.extend(only.0);
        true
    }
}
