//! The pre-tokenizers of byte-level BPE, which a GGUF file gives only by name.

use crate::tokenizer::class::QWEN2_WORDS;
use crate::tokenizer::settings::MISTRAL_WORDS;
use crate::tokenizer::steps::{byte_level, isolate, steps};
use serde_json::{Value, json};

const GPT2_WORDS: &str =
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA3_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const GPT4O_WORDS: &str = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const SEED_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1}| ?[^\s\p{L}\p{N}\r\n]+|\s*[\r\n]+|\s+(?!\S)|\s+";
const BLOOM_WORDS: &str = r" ?[^(\s|.,!?…。，、।۔،)]+";
/// The letters that had a case in Unicode 11, but for some rare ones.
const DEEPSEEK_WORDS: &str = r"\s?[\p{Lu}\p{Ll}\p{Lt}ʕ&&\p{Age=11.0}--[\u0560-\u0588\u10c7-\u10ff\u1c80-\u1c88\u2d00-\u2d2d\ua790-\uab68\x{16e40}-\x{1d7cb}]]+";
/// As in llama.cpp, no range of this pre-tokenizer holds a wide space.
const DEEPSEEK_MARKS: &str = r"\s?[!-/:-~！-／：-～‘-‟、。]+";
const DIGIT: &str = r"\p{N}";

pub(super) struct PreTokenizer {
    /// The first is the one that is written.
    pub(super) names: &'static [&'static str],
    /// Each splits the words that the one before has made.
    regexes: &'static [&'static str],
    /// Whether a word that is a token is taken whole. These also add a BOS unless the file says not.
    pub(super) ignore_merges: bool,
}

#[rustfmt::skip]
const TABLE: [PreTokenizer; 13] = [
    row(&["gpt-2", "phi-2", "mpt", "olmo", "a.x-4.0", "mellum", "trillion", "granite-docling"], &[GPT2_WORDS], false),
    row(&["smollm", "starcoder", "refact", "command-r", "minerva-7b", "exaone"], &[DIGIT, GPT2_WORDS], false),
    row(&["llama-bpe", "llama3", "llama-v3", "falcon3", "midm-2.0"], &[LLAMA3_WORDS], true),
    row(&["dbrx", "smaug-bpe"], &[LLAMA3_WORDS], false),
    row(&["qwen2", "deepseek-r1-qwen", "megrez", "kormo", "stablelm2"], &[QWEN2_WORDS], false),
    row(&["tekken", "pixtral"], &[MISTRAL_WORDS], true),
    row(&["gpt-4o", "llama4", "kanana2"], &[GPT4O_WORDS], false),
    row(&["seed-coder"], &[SEED_WORDS], false),
    row(&["poro-chat", "bloom", "gpt3-finnish"], &[BLOOM_WORDS], false),
    row(&["viking"], &[BLOOM_WORDS, DIGIT], false),
    row(&["deepseek-llm"], &[r"[\r\n]", DEEPSEEK_WORDS, DEEPSEEK_MARKS, r"\s+$", r"[一-龥ࠀ-一가-\ud7ff--\s]+", r"\p{N}+"], false),
    row(&["deepseek-coder"], &[r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥ࠀ-一가-\u{d7ff}]+", DIGIT], false),
    row(&["default"], &[r"[\p{P}$+<=>^~|]+", GPT2_WORDS, r"\p{N}+", "[0-9]{3}"], false),
];

const fn row(
    names: &'static [&'static str],
    regexes: &'static [&'static str],
    ignore_merges: bool,
) -> PreTokenizer {
    PreTokenizer {
        names,
        regexes,
        ignore_merges,
    }
}

impl PreTokenizer {
    pub(super) fn named(name: &str) -> Option<&'static Self> {
        TABLE.iter().find(|it| it.names.contains(&name))
    }

    pub(super) fn all_names() -> Vec<&'static str> {
        TABLE.iter().flat_map(|it| it.names).copied().collect()
    }

    /// The one that splits as this `pre_tokenizer` of a `tokenizer.json` does.
    pub(super) fn defined_by(definition: &Value, ignore_merges: bool) -> Option<&'static Self> {
        let steps = steps(definition, "pretokenizers").ok()?;
        let (last, splits) = steps.split_last()?;
        if last["type"] != "ByteLevel" || last["add_prefix_space"] == true {
            return None;
        }
        let mut regexes: Vec<_> = splits
            .iter()
            .map(|it| regex_of(it))
            .collect::<Option<_>>()?;
        regexes.extend((last["use_regex"] != false).then_some(GPT2_WORDS));
        let is_same = |it: &&Self| it.regexes == regexes && it.ignore_merges == ignore_merges;
        TABLE.iter().find(is_same)
    }

    /// Its steps. As in llama.cpp, only ASCII's letters have a case.
    pub(super) fn definition(&self) -> Value {
        let split = |regex: &&str| {
            let regex = regex.replace(r"\p{Lu}\p{Lt}\p{Lm}\p{Lo}", r"[\p{L}--a-z]");
            isolate(&regex.replace(r"\p{Ll}\p{Lm}\p{Lo}", r"[\p{L}--A-Z]"))
        };
        let steps = self.regexes.iter().map(split);
        json!({"pretokenizers": Vec::from_iter(steps.chain([byte_level(false, false)]))})
    }
}

/// The regex whose matches a step makes words of.
fn regex_of(step: &Value) -> Option<&str> {
    // Dropping what lies between matches drops nothing, with a regex that matches every character.
    let isolates =
        step["behavior"] == "Isolated" || step["behavior"] == "Removed" && step["invert"] == true;
    match step["type"].as_str()? {
        "Digits" if step["individual_digits"] == true => Some(DIGIT),
        "Split" if isolates => step["pattern"]["Regex"].as_str(),
        _ => None,
    }
}
