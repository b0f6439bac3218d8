//! The size of an axis, which may depend on symbols.

mod bindings;
mod sym_int;
mod terms;
mod text;

pub use bindings::Bindings;
pub use sym_int::SymInt;

use crate::{Error, Result};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use std::iter::{Product, Sum};
use std::ops::{Add, Mul};
use std::str::FromStr;
use std::{fmt, sync::Arc};
use terms::{Factor, Term, Terms, add, constant, divide, multiply, subtract};

/// The dims of a tensor, which need no allocation unless they are many.
pub type Dims = SmallVec<[Dim; 5]>;

/// The size of an axis: a number, or a polynomial in symbols such as `batch*seq` or `seq-1`.
///
/// `==` asks whether two dims are equal whatever their symbols stand for. Arithmetic that overflows
/// gives `usize::MAX`, which no shape accepts.
///
/// ```
/// use tensorport_core::{Bindings, Dim};
///
/// let seq: Dim = "seq".parse()?;
/// let size = &(&seq + &1.into()) * &64.into();
/// assert_eq!(size.to_string(), "64*seq+64");
/// assert_eq!(size.evaluate(&Bindings::new().with("seq", 3)), Some(256));
/// # Ok::<(), tensorport_core::Error>(())
/// ```
#[derive(
    Clone, PartialEq, Eq, Hash, Serialize, Deserialize, derive_more::Display, derive_more::Debug,
)]
#[serde(untagged)]
pub enum Dim {
    /// A known size.
    #[debug("{_0}")]
    Fixed(usize),
    /// A size that depends on symbols. A symbol stands for one size wherever its name appears.
    #[debug("{_0}")]
    Symbolic(Polynomial),
}

/// A sum of products of symbols and of [rounded quotients](Dim::div_floor), with integer
/// coefficients. It has at least one symbol.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize, derive_more::Debug)]
#[serde(try_from = "String", into = "String")]
#[debug("{self}")]
pub struct Polynomial(Arc<[Term]>);

impl Dim {
    /// The size, if it has no symbol.
    #[inline]
    pub fn fixed(&self) -> Option<usize> {
        match self {
            Self::Fixed(size) => Some(*size),
            Self::Symbolic(_) => None,
        }
    }

    /// The symbol's name, if that is all there is to it.
    pub fn as_symbol(&self) -> Option<&str> {
        match self.polynomial()? {
            [(factors, 1)] if let [Factor::Symbol(name)] = &factors[..] => Some(name),
            _ => None,
        }
    }

    /// The name of each symbol, once for each mention.
    pub fn symbols(&self) -> impl Iterator<Item = &str> {
        let factors = terms::factors_of(self.polynomial().unwrap_or_default());
        factors.into_iter().filter_map(|factor| match factor {
            Factor::Symbol(name) => Some(&**name),
            Factor::Quotient(..) => None,
        })
    }

    /// Whether it is above 0 wherever its symbols are.
    pub fn is_positive(&self) -> bool {
        SymInt::from(self).lower_bound() > Some(0)
    }

    /// The size under `bindings`, unless a symbol is unbound or the result is no size.
    #[inline]
    pub fn evaluate(&self, bindings: &Bindings) -> Option<usize> {
        match self {
            Self::Fixed(size) => Some(*size),
            Self::Symbolic(polynomial) => polynomial.evaluate(bindings)?.try_into().ok(),
        }
    }

    /// The difference, unless it is a negative number.
    pub fn checked_sub(&self, other: &Self) -> Option<Self> {
        if let (Self::Fixed(left), Self::Fixed(right)) = (self, other) {
            return left.checked_sub(*right).map(Self::Fixed);
        }
        Self::from_terms(subtract(self.terms()?, &other.terms()?)?)
    }

    /// The quotient, if dividing by `other` never leaves a remainder.
    pub fn exact_div(&self, other: &Self) -> Option<Self> {
        if let (Self::Fixed(left), Self::Fixed(right)) = (self, other) {
            return left
                .checked_div(*right)
                .filter(|it| it * right == *left)
                .map(Self::Fixed);
        }
        Self::from_terms(divide(self.terms()?, &other.terms()?)?)
    }

    /// The quotient rounded down, such as `floor((h+1)/2)`, unless `divisor` is 0 or a limit is passed.
    pub fn div_floor(&self, divisor: usize) -> Option<Self> {
        match self {
            Self::Fixed(size) => size.checked_div(divisor).map(Self::Fixed),
            _ => Self::from_terms(terms::div_floor(self.terms()?, divisor.try_into().ok()?)?),
        }
    }

    fn polynomial(&self) -> Option<&[Term]> {
        match self {
            Self::Fixed(_) => None,
            Self::Symbolic(polynomial) => Some(&polynomial.0),
        }
    }

    fn terms(&self) -> Option<Terms> {
        Some(match self {
            Self::Fixed(size) => constant((*size).try_into().ok()?),
            Self::Symbolic(polynomial) => polynomial.0.iter().cloned().collect(),
        })
    }

    fn from_terms(terms: Terms) -> Option<Self> {
        match terms.keys().all(Vec::is_empty) {
            true => terms
                .into_values()
                .sum::<i64>()
                .try_into()
                .ok()
                .map(Self::Fixed),
            false => Some(Self::Symbolic(Polynomial(terms.into_iter().collect()))),
        }
    }

    #[cold]
    fn combined(&self, other: &Self, combine: fn(Terms, Terms) -> Option<Terms>) -> Self {
        let terms = self
            .terms()
            .zip(other.terms())
            .and_then(|(left, right)| combine(left, right));
        terms
            .and_then(Self::from_terms)
            .unwrap_or(Self::Fixed(usize::MAX))
    }
}

impl Polynomial {
    fn evaluate(&self, bindings: &Bindings) -> Option<i64> {
        terms::evaluate(&self.0, &|name| bindings.get(name)?.try_into().ok())
    }
}

impl Add for &Dim {
    type Output = Dim;

    #[inline]
    fn add(self, other: Self) -> Dim {
        match (self, other) {
            (Dim::Fixed(left), Dim::Fixed(right)) => Dim::Fixed(left.saturating_add(*right)),
            _ => self.combined(other, add),
        }
    }
}

impl Mul for &Dim {
    type Output = Dim;

    #[inline]
    fn mul(self, other: Self) -> Dim {
        match (self, other) {
            (Dim::Fixed(left), Dim::Fixed(right)) => Dim::Fixed(left.saturating_mul(*right)),
            (Dim::Fixed(1), dim) | (dim, Dim::Fixed(1)) => dim.clone(),
            _ => self.combined(other, |left, right| multiply(&left, &right)),
        }
    }
}

impl<'a> Sum<&'a Dim> for Dim {
    fn sum<I: Iterator<Item = &'a Dim>>(dims: I) -> Self {
        dims.fold(Self::Fixed(0), |sum, dim| &sum + dim)
    }
}

impl<'a> Product<&'a Dim> for Dim {
    fn product<I: Iterator<Item = &'a Dim>>(dims: I) -> Self {
        dims.fold(Self::Fixed(1), |product, dim| &product * dim)
    }
}

impl From<usize> for Dim {
    #[inline]
    fn from(size: usize) -> Self {
        Self::Fixed(size)
    }
}

impl From<&Dim> for Dim {
    #[inline]
    fn from(dim: &Dim) -> Self {
        dim.clone()
    }
}

impl FromStr for Dim {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let dim = text.trim().parse().map(Self::Fixed).ok();
        let dim = dim.or_else(|| Self::from_terms(text::parse(text)?));
        dim.ok_or_else(|| Error::parse("dimension", text, "write a size, or a name like `batch`"))
    }
}

impl fmt::Display for Polynomial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        text::write(f, &self.0)
    }
}

impl From<Polynomial> for String {
    fn from(polynomial: Polynomial) -> Self {
        polynomial.to_string()
    }
}

impl TryFrom<String> for Polynomial {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        match text.parse()? {
            Dim::Symbolic(polynomial) => Ok(polynomial),
            Dim::Fixed(_) => Err(Error::parse("polynomial", &text, "it has no symbol")),
        }
    }
}
