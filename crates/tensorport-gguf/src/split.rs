//! Models that are split into files named `NAME-00001-of-00003.gguf`.
//!
//! The first part holds the metadata. Each has its own tensors, and three keys that place it.

use crate::error::{Cause, Result};
use crate::header::{Header, find};
use crate::value::FromValue;

/// The name of one part of a split model.
///
/// ```
/// use tensorport_gguf::PartName;
///
/// let part = PartName::parse("q8/llama-00002-of-00003.gguf").unwrap();
/// assert_eq!((part.stem, part.number, part.count), ("q8/llama", 2, 3));
/// assert_eq!(part.sibling(1), "q8/llama-00001-of-00003.gguf");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PartName<'a> {
    /// What the parts' names share.
    pub stem: &'a str,
    /// Its number, from 1.
    pub number: usize,
    /// The number of parts.
    pub count: usize,
    extension: &'a str,
}

impl<'a> PartName<'a> {
    /// `None` unless `name` has a part's form.
    pub fn parse(name: &'a str) -> Option<Self> {
        let five_digits = |text: &str| {
            let is_number = text.len() == 5 && text.bytes().all(|it| it.is_ascii_digit());
            text.parse().ok().filter(|_| is_number)
        };
        let (rest, extension) = name.rsplit_once('.')?;
        let (rest, count) = rest.rsplit_once("-of-")?;
        let (stem, number) = rest.rsplit_once('-')?;
        let (number, count) = (five_digits(number)?, five_digits(count)?);
        (1..=count).contains(&number).then_some(Self {
            stem,
            number,
            count,
            extension,
        })
    }

    /// The name of the part with this number.
    pub fn sibling(&self, number: usize) -> String {
        let (stem, count, extension) = (self.stem, self.count, self.extension);
        format!("{stem}-{number:05}-of-{count:05}.{extension}")
    }
}

/// What a part's own keys say of it.
#[derive(Clone, Copy, PartialEq, derive_more::Display)]
#[display("part {number} of {count} of {tensors} tensors")]
pub(crate) struct Split {
    /// From 1, as in its name.
    pub(crate) number: usize,
    pub(crate) count: usize,
    /// In all the parts together.
    pub(crate) tensors: usize,
}

impl Split {
    /// `None` for a whole model. One that was merged from parts has a count of 0.
    pub(crate) fn of(header: &Header) -> Result<Option<Self>, Cause> {
        let get = |key| {
            let number = find(&header.metadata, key).and_then(u32::from_value);
            let corrupt = || Cause::Corrupt(format!("`{key}` is missing or is no count"));
            number.map(|it| it as usize).ok_or_else(corrupt)
        };
        if find(&header.metadata, "split.count").is_none() || get("split.count")? <= 1 {
            return Ok(None);
        }
        Ok(Some(Self {
            number: get("split.no")?.saturating_add(1),
            count: get("split.count")?,
            tensors: get("split.tensors.count")?,
        }))
    }

    /// Checks that `header` is that of this part.
    pub(crate) fn expect(self, header: &Header) -> Result<(), Cause> {
        let reason = match Self::of(header)? {
            Some(found) if found == self => return Ok(()),
            Some(found) => format!("it is {found}, not {self}"),
            None => format!("it is a whole model, not {self}"),
        };
        Err(Cause::MismatchedPart(reason))
    }
}
