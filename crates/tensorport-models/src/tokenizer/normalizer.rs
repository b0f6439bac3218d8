//! The normalizer, with checks for the inputs on which the tokenizers crate would panic.

use super::steps::{parse_step, steps};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use tokenizers::normalizer::Range;
use tokenizers::normalizers::{Lowercase, Precompiled};
use tokenizers::{NormalizedString, Normalizer as _, NormalizerWrapper, Result};

pub(super) struct Normalizer(Vec<NormalizerWrapper>);

impl Normalizer {
    /// With `lowercase`, a step that lowers the case comes first, unless there is one already.
    pub(super) fn new(definition: &Value, lowercase: bool) -> Result<Self> {
        let parse = |step: &Value| match &step["precompiled_charsmap"] {
            Value::Null if step["type"] != "Precompiled" => parse_step(step),
            charsmap => Ok(precompiled(charsmap)
                .ok_or("`precompiled_charsmap` is invalid")?
                .into()),
        };
        let steps = steps(definition, "normalizers")?.into_iter().map(parse);
        let mut steps = steps.collect::<Result<Vec<NormalizerWrapper>>>()?;
        steps.retain(
            |step| !matches!(step, NormalizerWrapper::Prepend(step) if step.prepend.is_empty()),
        );
        if lowercase
            && !steps
                .iter()
                .any(|step| matches!(step, NormalizerWrapper::Lowercase(_)))
        {
            steps.insert(0, Lowercase.into());
        }
        Ok(Self(steps))
    }

    pub(super) fn normalize(&self, text: &mut NormalizedString) -> Result<()> {
        for step in &self.0 {
            if !matches!(step, NormalizerWrapper::Replace(_)) {
                check_alignment(text)?;
            }
            step.normalize(text)?;
        }
        Ok(())
    }
}

/// A `Replace` that matches nothing at the very start inserts characters that stand for no part of
/// the original. Any step but another `Replace` may then index past the end.
pub(super) fn check_alignment(text: &NormalizedString) -> Result<()> {
    match text.convert_offsets(Range::Normalized(0..1)) {
        Some(original) if original.is_empty() => {
            Err("steps after a `Replace` of an empty match are not supported".into())
        }
        _ => Ok(()),
    }
}

/// A character map is the size of a double-array trie, that trie, and the strings that its leaves
/// point to. Look-ups follow its offsets unchecked.
fn precompiled(charsmap: &Value) -> Option<Precompiled> {
    const BLOCK: usize = 256;
    let bytes = BASE64_STANDARD.decode(charsmap.as_str()?).ok()?;
    let (size, rest) = bytes.split_first_chunk()?;
    let (trie, strings) = rest.split_at_checked(u32::from_le_bytes(*size) as usize)?;
    let strings = str::from_utf8(strings).ok()?;
    let units: Vec<_> = trie
        .as_chunks()
        .0
        .iter()
        .map(|&it| u32::from_le_bytes(it))
        .collect();
    let is_sound = |(index, &unit): (usize, &u32)| {
        let (is_value, has_leaf) = (index > 0 && unit >> 31 == 1, unit >> 8 & 1 == 1);
        let children = index ^ ((unit >> 10) << (unit >> 6 & 8)) as usize;
        let is_string = |leaf: &u32| strings.is_char_boundary((leaf & !(1 << 31)) as usize);
        is_value
            || units
                .get(children)
                .is_some_and(|leaf| !has_leaf || is_string(leaf))
    };
    let is_whole = !trie.is_empty() && trie.len().is_multiple_of(4 * BLOCK);
    (is_whole && units.iter().enumerate().all(is_sound)).then(|| Precompiled::from(&bytes).ok())?
}
