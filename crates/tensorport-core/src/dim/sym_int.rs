//! Whole numbers of either sign that follow from sizes.

use super::terms::{Terms, add, constant, div_floor, divide, evaluate, multiply, subtract};
use super::{Bindings, Dim, Polynomial};

/// An `i64`, or a polynomial in symbols. Unlike a [`Dim`], it may be negative.
///
/// Its arithmetic gives `None` where a number overflows or a polynomial grows too long.
#[derive(Clone, Debug, PartialEq, Eq, Hash, derive_more::Display)]
pub enum SymInt {
    /// A known number.
    Fixed(i64),
    /// A number that depends on symbols.
    Symbolic(Polynomial),
}

impl SymInt {
    /// The number, if it has no symbol.
    pub fn fixed(&self) -> Option<i64> {
        self.evaluate(Bindings::NONE)
    }

    /// The number under `bindings`, unless a symbol is unbound or it overflows.
    pub fn evaluate(&self, bindings: &Bindings) -> Option<i64> {
        match self {
            Self::Fixed(number) => Some(*number),
            Self::Symbolic(polynomial) => polynomial.evaluate(bindings),
        }
    }

    /// The same as a dim, unless it is a negative number.
    pub fn to_dim(&self) -> Option<Dim> {
        match self {
            Self::Fixed(number) => usize::try_from(*number).ok().map(Dim::Fixed),
            Self::Symbolic(polynomial) => Some(Dim::Symbolic(polynomial.clone())),
        }
    }

    /// Its least value while every symbol is at least 1, if no symbol can lower it.
    pub fn lower_bound(&self) -> Option<i64> {
        let Self::Symbolic(Polynomial(terms)) = self else {
            return self.fixed();
        };
        let rises = terms.iter().all(|term| term.0.is_empty() || term.1 > 0);
        rises.then(|| evaluate(terms, &|_| Some(1)))?
    }

    /// The sum.
    pub fn checked_add(&self, other: &Self) -> Option<Self> {
        self.combined(other, i64::checked_add, |left, right| {
            add(left, right.clone())
        })
    }

    /// The difference.
    pub fn checked_sub(&self, other: &Self) -> Option<Self> {
        self.combined(other, i64::checked_sub, subtract)
    }

    /// The product.
    pub fn checked_mul(&self, other: &Self) -> Option<Self> {
        self.combined(other, i64::checked_mul, |left, right| {
            multiply(&left, right)
        })
    }

    /// The quotient, if dividing by `other` never leaves a remainder.
    pub fn exact_div(&self, other: &Self) -> Option<Self> {
        let whole = |left: i64, right| (left.checked_rem(right)? == 0).then(|| left / right);
        self.combined(other, whole, divide)
    }

    /// The quotient rounded down, if `divisor` is positive.
    pub fn div_floor(&self, divisor: i64) -> Option<Self> {
        div_floor(self.terms(), divisor).map(Self::from_terms)
    }

    fn combined(
        &self,
        other: &Self,
        numbers: fn(i64, i64) -> Option<i64>,
        polynomials: fn(Terms, &Terms) -> Option<Terms>,
    ) -> Option<Self> {
        if let (Self::Fixed(left), Self::Fixed(right)) = (self, other) {
            return numbers(*left, *right).map(Self::Fixed);
        }
        polynomials(self.terms(), &other.terms()).map(Self::from_terms)
    }

    fn from_terms(terms: Terms) -> Self {
        match terms.keys().all(Vec::is_empty) {
            true => Self::Fixed(terms.into_values().sum()),
            false => Self::Symbolic(Polynomial(terms.into_iter().collect())),
        }
    }

    fn terms(&self) -> Terms {
        match self {
            Self::Fixed(number) => constant(*number),
            Self::Symbolic(polynomial) => polynomial.0.iter().cloned().collect(),
        }
    }
}

impl From<i64> for SymInt {
    fn from(number: i64) -> Self {
        Self::Fixed(number)
    }
}

impl From<&SymInt> for SymInt {
    fn from(number: &SymInt) -> Self {
        number.clone()
    }
}

/// A size past `i64::MAX`, which no shape accepts, saturates.
impl From<&Dim> for SymInt {
    fn from(dim: &Dim) -> Self {
        match dim {
            Dim::Fixed(size) => Self::Fixed(i64::try_from(*size).unwrap_or(i64::MAX)),
            Dim::Symbolic(polynomial) => Self::Symbolic(polynomial.clone()),
        }
    }
}
