//! Arithmetic on polynomials, which gives `None` where a number overflows or they grow too long.

use std::collections::BTreeMap;
use std::sync::Arc;

/// The most terms in a polynomial, the most factors in a term, and the most in all of a quotient.
pub(super) const MOST_PARTS: usize = 64;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Factor {
    Symbol(Arc<str>),
    /// A polynomial over a number, rounded down. [`div_floor`] puts it in its lowest terms, in which
    /// each coefficient is positive and below the divisor.
    Quotient(Arc<[Term]>, i64),
}

/// Sorted factors, and the coefficient of their product, which is not zero.
pub(super) type Term = (Vec<Factor>, i64);

/// Terms under construction.
pub(super) type Terms = BTreeMap<Vec<Factor>, i64>;

impl From<Factor> for Terms {
    fn from(factor: Factor) -> Self {
        Self::from([(vec![factor], 1)])
    }
}

pub(super) fn constant(number: i64) -> Terms {
    Terms::from_iter((number != 0).then_some((Vec::new(), number)))
}

pub(super) fn add(mut sum: Terms, terms: impl IntoIterator<Item = Term>) -> Option<Terms> {
    for (factors, coefficient) in terms {
        let total = sum.remove(&factors).unwrap_or(0).checked_add(coefficient)?;
        if total != 0 {
            sum.insert(factors, total);
        }
    }
    let fits = sum.len() <= MOST_PARTS && sum.keys().all(|factors| factors.len() <= MOST_PARTS);
    fits.then_some(sum)
}

pub(super) fn multiply(left: &Terms, right: &Terms) -> Option<Terms> {
    let pairs = left
        .iter()
        .flat_map(|left| right.iter().map(move |right| (left, right)));
    let products = pairs.map(|((left, first), (right, second))| {
        let mut factors = [&left[..], right].concat();
        factors.sort();
        Some((factors, first.checked_mul(*second)?))
    });
    add(Terms::new(), products.collect::<Option<Vec<_>>>()?)
}

pub(super) fn subtract(left: Terms, right: &Terms) -> Option<Terms> {
    add(left, multiply(right, &constant(-1))?)
}

/// Long division, if it leaves no remainder.
pub(super) fn divide(mut rest: Terms, divisor: &Terms) -> Option<Terms> {
    let (wanted, by) = leading(divisor)?;
    let mut quotient = Terms::new();
    while let Some((mut factors, coefficient)) = leading(&rest) {
        for factor in &wanted {
            factors.remove(factors.binary_search(factor).ok()?);
        }
        let is_whole = coefficient.checked_rem(by)? == 0;
        let term = Terms::from([(factors, is_whole.then(|| coefficient / by)?)]);
        rest = subtract(rest, &multiply(&term, divisor)?)?;
        quotient = add(quotient, term)?;
    }
    Some(quotient)
}

/// The greatest term in graded lexicographic order.
fn leading(terms: &Terms) -> Option<Term> {
    let (factors, &coefficient) = terms.iter().max_by_key(|term| (term.0.len(), term.0))?;
    Some((factors.clone(), coefficient))
}

/// The quotient by a positive number, rounded down. Equal ones mostly get one form, however they
/// were reached, so that two paths through a network agree on a size.
pub(super) fn div_floor(dividend: Terms, divisor: i64) -> Option<Terms> {
    if divisor <= 0 {
        return None;
    }
    let part = |of: fn(i64, i64) -> i64| {
        let terms = dividend.iter().map(|it| (it.0.clone(), of(*it.1, divisor)));
        Terms::from_iter(terms.filter(|term| term.1 != 0))
    };
    let (whole, mut rest) = (part(i64::div_euclid), part(i64::rem_euclid));
    let offset = rest.remove(&Vec::new()).unwrap_or(0);
    if rest.is_empty() {
        return Some(whole);
    }
    let common = rest.values().copied().fold(divisor, gcd);
    rest.values_mut().for_each(|it| *it /= common);
    let (mut rest, divisor) = (add(rest, constant(offset / common))?, divisor / common);

    let inner = rest.iter().find_map(|term| match (&term.0[..], term.1) {
        ([Factor::Quotient(terms, by)], 1) => Some((term.0.clone(), terms.clone(), *by)),
        _ => None,
    });
    let quotient = match inner {
        // ⌊(⌊a / b⌋ + c) / d⌋ = ⌊(a + bc) / bd⌋
        Some((factors, terms, by)) => {
            rest.remove(&factors);
            let dividend = add(multiply(&rest, &constant(by))?, terms.iter().cloned())?;
            div_floor(dividend, divisor.checked_mul(by)?)?
        }
        None => {
            let terms = Arc::from_iter(rest);
            let fits = factors_of(&terms).len() <= MOST_PARTS;
            fits.then_some(Factor::Quotient(terms, divisor))?.into()
        }
    };
    add(whole, quotient)
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// Every factor, with those inside quotients.
pub(super) fn factors_of(terms: &[Term]) -> Vec<&Factor> {
    let mut all = Vec::new();
    for factor in terms.iter().flat_map(|term| &term.0) {
        all.push(factor);
        if let Factor::Quotient(dividend, _) = factor {
            all.extend(factors_of(dividend));
        }
    }
    all
}

/// The number that `terms` are, given that of each symbol.
pub(super) fn evaluate(terms: &[Term], symbol: &impl Fn(&str) -> Option<i64>) -> Option<i64> {
    let times = |product: i64, factor: &Factor| {
        product.checked_mul(match factor {
            Factor::Symbol(name) => symbol(name)?,
            Factor::Quotient(dividend, by) => evaluate(dividend, symbol)?.div_euclid(*by),
        })
    };
    terms.iter().try_fold(0i64, |sum, (factors, coefficient)| {
        sum.checked_add(factors.iter().try_fold(*coefficient, times)?)
    })
}

/// `terms`, with a polynomial in place of each symbol.
pub(super) fn substitute(
    terms: &[Term],
    symbol: &impl Fn(&Arc<str>) -> Option<Terms>,
) -> Option<Terms> {
    let times = |product: Terms, factor: &Factor| {
        let value = match factor {
            Factor::Symbol(name) => symbol(name)?,
            Factor::Quotient(dividend, by) => div_floor(substitute(dividend, symbol)?, *by)?,
        };
        multiply(&product, &value)
    };
    terms.iter().try_fold(Terms::new(), |sum, term| {
        add(sum, term.0.iter().try_fold(constant(term.1), times)?)
    })
}
