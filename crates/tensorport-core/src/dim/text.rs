//! Polynomials as text, such as `2*floor((h+1)/2)*w-1`.

use super::terms::{Factor, MOST_PARTS, Term, Terms, add, constant, div_floor, multiply};
use std::fmt;

pub(super) fn parse(text: &str) -> Option<Terms> {
    let mut parser = Parser(text.trim());
    parser.sum(0).filter(|_| parser.0.is_empty())
}

/// The text that is left, which starts with no space.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn take(&mut self, token: &str) -> Option<()> {
        self.0 = self.0.strip_prefix(token)?.trim_start();
        Some(())
    }

    fn word(&mut self) -> &'a str {
        let end = self.0.find(|c: char| !c.is_alphanumeric() && c != '_');
        let (word, rest) = self.0.split_at(end.unwrap_or(self.0.len()));
        self.0 = rest.trim_start();
        word
    }

    fn sign(&mut self) -> Option<i64> {
        (self.take("+").map(|()| 1)).or_else(|| self.take("-").map(|()| -1))
    }

    fn sum(&mut self, depth: usize) -> Option<Terms> {
        let (mut sum, mut sign) = (Terms::new(), self.sign().or(Some(1)));
        while let Some(number) = sign {
            let mut product = multiply(&constant(number), &self.factor(depth)?)?;
            while self.take("*").is_some() {
                product = multiply(&product, &self.factor(depth)?)?;
            }
            (sum, sign) = (add(sum, product)?, self.sign());
        }
        Some(sum)
    }

    fn factor(&mut self, depth: usize) -> Option<Terms> {
        let word = self.word();
        if word == "floor" && self.take("(").is_some() {
            return (depth < MOST_PARTS).then(|| self.quotient(depth + 1))?;
        }
        match word.starts_with(|c: char| c.is_alphabetic() || c == '_') {
            true => Some(Factor::Symbol(word.into()).into()),
            false => word.parse().ok().map(constant),
        }
    }

    fn quotient(&mut self, depth: usize) -> Option<Terms> {
        let dividend = match self.take("(") {
            Some(()) => self.sum(depth).filter(|_| self.take(")").is_some())?,
            None => self.factor(depth)?,
        };
        self.take("/")?;
        let divisor = self.word().parse().ok()?;
        self.take(")")?;
        div_floor(dividend, divisor)
    }
}

pub(super) fn write(f: &mut fmt::Formatter<'_>, terms: &[Term]) -> fmt::Result {
    // Backwards, so that the constant comes last.
    for (at, (factors, coefficient)) in terms.iter().rev().enumerate() {
        match *coefficient {
            ..0 => f.write_str("-")?,
            _ if at > 0 => f.write_str("+")?,
            _ => {}
        }
        let mut words = Vec::from_iter(factors.iter().map(Factor::to_string));
        if words.is_empty() || coefficient.unsigned_abs() != 1 {
            words.insert(0, coefficient.unsigned_abs().to_string());
        }
        f.write_str(&words.join("*"))?;
    }
    Ok(())
}

impl fmt::Display for Factor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Symbol(name) => f.write_str(name),
            Self::Quotient(terms, divisor) => {
                let dividend = fmt::from_fn(|f| write(f, terms));
                match &terms[..] {
                    [(factors, 1)] if factors.len() == 1 => {
                        write!(f, "floor({dividend}/{divisor})")
                    }
                    _ => write!(f, "floor(({dividend})/{divisor})"),
                }
            }
        }
    }
}
