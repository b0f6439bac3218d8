//! Arithmetic on polynomials, which gives `None` where a number overflows or they grow too long.

use std::collections::BTreeMap;
use std::sync::Arc;

/// The most terms in a polynomial, and the most symbols in a term.
const MOST_PARTS: usize = 64;

/// Sorted symbols, and the coefficient of their product, which is not zero.
pub(super) type Term = (Vec<Arc<str>>, i64);

/// Terms under construction.
pub(super) type Terms = BTreeMap<Vec<Arc<str>>, i64>;

pub(super) fn add(mut sum: Terms, terms: impl IntoIterator<Item = Term>) -> Option<Terms> {
    for (symbols, coefficient) in terms {
        let total = sum.remove(&symbols).unwrap_or(0).checked_add(coefficient)?;
        if total != 0 {
            sum.insert(symbols, total);
        }
    }
    let fits = sum.len() <= MOST_PARTS && sum.keys().all(|symbols| symbols.len() <= MOST_PARTS);
    fits.then_some(sum)
}

pub(super) fn multiply(left: &Terms, right: &Terms) -> Option<Terms> {
    let pairs = left
        .iter()
        .flat_map(|left| right.iter().map(move |right| (left, right)));
    let products = pairs.map(|((left, first), (right, second))| {
        let mut symbols = [&left[..], right].concat();
        symbols.sort();
        Some((symbols, first.checked_mul(*second)?))
    });
    add(Terms::new(), products.collect::<Option<Vec<_>>>()?)
}

pub(super) fn subtract(left: Terms, right: &Terms) -> Option<Terms> {
    add(left, multiply(right, &Terms::from([(Vec::new(), -1)]))?)
}

/// Long division, if it leaves no remainder.
pub(super) fn divide(mut rest: Terms, divisor: &Terms) -> Option<Terms> {
    let (factors, by) = leading(divisor)?;
    let mut quotient = Terms::new();
    while let Some((mut symbols, coefficient)) = leading(&rest) {
        for factor in &factors {
            symbols.remove(symbols.binary_search(factor).ok()?);
        }
        let is_whole = coefficient.checked_rem(by)? == 0;
        let term = Terms::from([(symbols, is_whole.then(|| coefficient / by)?)]);
        rest = subtract(rest, &multiply(&term, divisor)?)?;
        quotient = add(quotient, term)?;
    }
    Some(quotient)
}

/// The greatest term in graded lexicographic order.
fn leading(terms: &Terms) -> Option<Term> {
    let (symbols, &coefficient) = terms.iter().max_by_key(|term| (term.0.len(), term.0))?;
    Some((symbols.clone(), coefficient))
}
