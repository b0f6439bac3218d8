//! Dealing the cases into parts, of which a run may take one.

use crate::case::{Body, Case};
use crate::random::Random;
use std::collections::HashMap;
use std::str::FromStr;
use tensorport_core::{Error, Result};

/// One of several parts of the suite, written as in `3/8`. The default is the whole, `1/1`.
///
/// Each part has a case of every kind for every op, and together they have all the cases. A kind is
/// the first word of a label, such as `transposed`, `special` or `edge`.
///
/// ```
/// use tensorport_conformance::{Sample, Suite};
///
/// let sample: Sample = "2/3".parse()?;
/// let suite = Suite::new().sample(sample);
/// assert!(sample.pick(0..7).eq([1, 4]));
/// # Ok::<(), tensorport_runtime::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{part}/{parts}")]
pub struct Sample {
    part: usize,
    parts: usize,
}

impl Sample {
    /// The part that `TENSORPORT_SAMPLE` names, or the whole.
    pub fn from_env() -> Result<Self> {
        let text = std::env::var("TENSORPORT_SAMPLE").unwrap_or_default();
        if text.trim().is_empty() {
            Ok(Self::default())
        } else {
            text.parse()
        }
    }

    /// This part's share of a test's own sweep, which is at least one of the items.
    pub fn pick<T>(self, items: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        let items = Vec::from_iter(items);
        let parts = self.parts.min(items.len()).max(1);
        items
            .into_iter()
            .skip((self.part - 1) % parts)
            .step_by(parts)
    }

    pub(crate) fn retain(self, cases: &mut Vec<Case>) {
        let mut groups = HashMap::<_, Vec<_>>::new();
        for (number, case) in cases.iter().enumerate() {
            groups
                .entry((case.op, kind(case)))
                .or_default()
                .push(number);
        }
        let mut is_kept = vec![false; cases.len()];
        for ((op, _), mut numbers) in groups {
            // Each op starts at another dtype, but at the same for all kinds, which share kernels.
            let start = Random::new(0, op).size(0..=numbers.len() - 1);
            numbers.rotate_left(start);
            self.pick(numbers).for_each(|number| is_kept[number] = true);
        }
        let mut is_kept = is_kept.into_iter();
        cases.retain(|_| is_kept.next() == Some(true));
    }
}

/// Sizes, which start with a digit, are one kind. Each script is a kind of its own.
fn kind(case: &Case) -> &str {
    let label = case.name.rsplit('/').next().unwrap_or_default();
    match case.body {
        Body::Call(_) => label
            .split(|c: char| !c.is_alphabetic())
            .next()
            .unwrap_or_default(),
        Body::Script(_) => label,
    }
}

impl Default for Sample {
    fn default() -> Self {
        Self { part: 1, parts: 1 }
    }
}

impl FromStr for Sample {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = |digits: &str| digits.trim().parse().ok();
        match text
            .split_once('/')
            .and_then(|(part, parts)| number(part).zip(number(parts)))
        {
            Some((part, parts)) if (1..=parts).contains(&part) => Ok(Self { part, parts }),
            _ => Err(Error::parse(
                "sample",
                text,
                "expected a part from 1 to N, then `/N`, as in 3/8",
            )),
        }
    }
}
