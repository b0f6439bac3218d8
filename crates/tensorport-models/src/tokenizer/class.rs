//! transformers' tokenizer classes. Most take only the vocabulary from a model's files, and build
//! the other parts from their settings.

use super::definition::{Definition, Kind, ModelDefinition, Vocabulary};
use super::settings::flag;
use super::special::SpecialTokens;
use super::steps::{byte_level, isolate, metaspace, piece_decoder, replace, steps};
use crate::Result;
use crate::files::Config;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Class {
    /// `TokenizersBackend`, which takes `tokenizer.json` as it is.
    Backend,
    Bert,
    CodeLlama,
    Gemma,
    Gpt2,
    GptNeoX,
    Llama,
    MpNet,
    Qwen2,
    Roberta,
    T5,
    XlmRoberta,
}

use Class::*;

/// Each class with its names, less `Tokenizer` and `Fast`, and the model types whose default it is.
#[rustfmt::skip]
const CLASSES: [(Class, &[&str], &[&str]); 12] = [
    (Backend, &["TokenizersBackend", "PreTrained", "PythonBackend", "Bloom"],
        &["granite", "ministral", "ministral3", "mistral", "mistral3", "mixtral", "modernbert", "olmo2",
            "phi3", "stablelm"]),
    (Bert, &["Bert", "DistilBert", "Electra", "MobileBert", "SqueezeBert"],
        &["bert", "distilbert", "electra", "ernie", "megatron-bert", "mobilebert", "nomic_bert"]),
    (CodeLlama, &["CodeLlama"], &[]),
    (Gemma, &["Gemma"], &["gemma", "gemma2", "gemma3", "gemma3_text"]),
    (Gpt2, &["GPT2"], &["gpt2", "gpt_neo", "gptj", "opt", "phi", "starcoder2"]),
    (GptNeoX, &["GPTNeoX"], &["gpt_neox", "olmo"]),
    (Llama, &["Llama"], &[]),
    (MpNet, &["MPNet"], &["mpnet"]),
    (Qwen2, &["Qwen2"], &["qwen2", "qwen2_moe", "qwen3", "qwen3_moe"]),
    (Roberta, &["Roberta", "Bart"], &["bart", "roberta"]),
    (T5, &["T5"], &["mt5", "t5"]),
    (XlmRoberta, &["XLMRoberta"], &["xlm-roberta"]),
];
/// Model types that have no default class.
const UNMAPPED_TYPES: [&str; 3] = ["", "llama", "smollm3"];

pub(super) const QWEN2_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

impl Class {
    /// The class that `AutoTokenizer` takes. `is_byte_level` describes `tokenizer.json`.
    pub(super) fn choose(settings: &Config, config: &Config, is_byte_level: bool) -> Result<Self> {
        let auto_map = &settings.root()["auto_map"];
        if auto_map.is_array() || !auto_map["AutoTokenizer"].is_null() {
            return Err(settings.error("auto_map", "asks for Python code, which is not supported"));
        }
        let model_type: String = config.get("model_type")?.unwrap_or_default();
        let default = CLASSES
            .iter()
            .find(|it| it.2.contains(&&*model_type))
            .map(|it| it.0);
        if default.is_none() && !UNMAPPED_TYPES.contains(&&*model_type) {
            let reason = format!("is \"{model_type}\", whose tokenizer is not supported");
            return Err(config.error("model_type", reason));
        }
        let key = "tokenizer_class";
        let source = if settings.value(key).is_some() {
            settings
        } else {
            config
        };
        let name = match source.get::<String>(key)? {
            // For these types, transformers does not believe the files.
            Some(name) if default != Some(Backend) && model_type != "qwen2" => name,
            _ => return Ok(default.unwrap_or(Backend)),
        };
        let short = name.trim_end_matches("Fast").trim_end_matches("Tokenizer");
        match CLASSES.iter().find(|it| it.1.contains(&short)) {
            Some((Llama, ..)) if is_byte_level => Ok(Backend),
            Some(&(class, ..)) => Ok(class),
            None => Err(source.error(key, format!("is \"{name}\", which is not supported"))),
        }
    }

    /// The kind of model that the class makes of any vocabulary.
    pub(super) fn kind(self) -> Option<Kind> {
        match self {
            Backend => None,
            Bert | MpNet => Some(Kind::WordPiece),
            T5 | XlmRoberta => Some(Kind::Unigram),
            CodeLlama | Gemma | Gpt2 | GptNeoX | Llama | Qwen2 | Roberta => Some(Kind::Bpe),
        }
    }

    /// The file that holds the vocabulary where there is no `tokenizer.json`.
    pub(super) fn vocabulary_file(self) -> &'static str {
        match self {
            Bert | MpNet => "vocab.txt",
            Gpt2 | GptNeoX | Qwen2 | Roberta => "vocab.json",
            Backend | CodeLlama | Gemma | Llama => "tokenizer.model",
            T5 => "spiece.model",
            XlmRoberta => "sentencepiece.bpe.model",
        }
    }

    /// Gives each role that the files left open the class's own token.
    pub(super) fn set_defaults(self, tokens: &mut SpecialTokens) {
        let defaults = match self {
            Backend => "",
            Bert => "unk=[UNK] sep=[SEP] pad=[PAD] cls=[CLS] mask=[MASK]",
            CodeLlama => {
                "bos=<s> eos=</s> unk=<unk> prefix=▁<PRE> middle=▁<MID> suffix=▁<SUF> eot=▁<EOT> \
                 fill=<FILL_ME>"
            }
            Gemma => "bos=<bos> eos=<eos> unk=<unk> pad=<pad> mask=<mask>",
            Gpt2 => "bos=<|endoftext|> eos=<|endoftext|> unk=<|endoftext|> pad=",
            GptNeoX => "bos=<|endoftext|> eos=<|endoftext|> unk=<|endoftext|> pad=<|padding|>",
            Llama => "bos=<s> eos=</s> unk=<unk>",
            MpNet => "bos=<s> eos=</s> unk=[UNK] sep=</s> pad=<pad> cls=<s> mask=<mask>",
            Qwen2 => "eos=<|endoftext|> unk=<|endoftext|> pad=<|endoftext|>",
            Roberta | XlmRoberta => {
                "bos=<s> eos=</s> unk=<unk> sep=</s> pad=<pad> cls=<s> mask=<mask>"
            }
            T5 => "eos=</s> unk=<unk> pad=<pad>",
        };
        for (role, spelling) in defaults.split(' ').filter_map(|it| it.split_once('=')) {
            tokens.set_default(&format!("{role}_token"), spelling);
        }
        if self == MpNet {
            tokens.lstrip("mask_token");
        }
    }

    /// The roles of the tokens that go before and after a text, or none if `tokenizer.json` decides.
    pub(super) fn frame(
        self,
        settings: &Config,
        has_json: bool,
    ) -> Result<Option<[Option<&'static str>; 2]>> {
        // Beside `tokenizer.json`, transformers ignores `add_bos_token` and `add_eos_token`.
        let adds = |key, default| {
            if has_json {
                Ok(default)
            } else {
                flag(settings, key, default)
            }
        };
        Ok(Some(match self {
            Bert | MpNet | Roberta => [Some("cls_token"), Some("sep_token")],
            XlmRoberta => [Some("bos_token"), Some("eos_token")],
            T5 => [None, Some("eos_token")],
            Backend | Gemma | Gpt2 | Llama | Qwen2 if has_json => return Ok(None),
            _ => [
                adds("add_bos_token", self == CodeLlama)?.then_some("bos_token"),
                adds("add_eos_token", false)?.then_some("eos_token"),
            ],
        }))
    }

    /// Replaces all of `saved` that the class does not take from a file.
    pub(super) fn rebuild(
        self,
        saved: Definition,
        settings: &Config,
        tokens: &SpecialTokens,
    ) -> Result<Definition> {
        let Some(kind) = self.kind() else {
            return Ok(saved);
        };
        let [normalizer, pre_tokenizer, decoder] = self.parts(settings, &saved.normalizer)?;
        let ModelDefinition {
            mut vocab, merges, ..
        } = saved.model;
        if let Some(Vocabulary::Scores(scores)) = &mut vocab {
            scores
                .iter_mut()
                .for_each(|(_, score)| *score = as_python_reads(*score));
        }
        let has_unk = matches!(self, Bert | MpNet | CodeLlama | Gemma);
        let has_bytes = Some(matches!(self, CodeLlama | Gemma | Llama));
        let model = ModelDefinition {
            kind: Some(kind),
            vocab,
            merges,
            unk_token: tokens
                .get("unk_token")
                .filter(|_| has_unk)
                .map(|it| it.content.clone()),
            unk_id: Some(if self == T5 { 2 } else { 3 }),
            fuse_unk: has_bytes,
            byte_fallback: has_bytes,
            ..ModelDefinition::default()
        };
        let added_tokens = Vec::new();
        Ok(Definition {
            added_tokens,
            normalizer,
            pre_tokenizer,
            model,
            decoder,
            ..saved
        })
    }

    /// The normalizer, the pre-tokenizer and the decoder.
    fn parts(self, settings: &Config, saved_normalizer: &Value) -> Result<[Value; 3]> {
        let prefix_space = match self {
            CodeLlama | Llama => settings.get("add_prefix_space")?.unwrap_or(true),
            T5 => true,
            _ => flag(settings, "add_prefix_space", self == XlmRoberta)?,
        };
        let scheme = match self {
            _ if !prefix_space => "never",
            CodeLlama => "first",
            Llama if !flag(settings, "legacy", false)? => "first",
            _ => "always",
        };
        let bytes = |use_regex| byte_level(prefix_space, use_regex);
        Ok(match self {
            Backend => Default::default(),
            Bert | MpNet => [
                json!({
                    "type": "BertNormalizer",
                    "clean_text": true,
                    "handle_chinese_chars": flag(settings, "tokenize_chinese_chars", true)?,
                    "strip_accents": settings.get::<bool>("strip_accents")?,
                    "lowercase": flag(settings, "do_lower_case", true)?,
                }),
                json!({"type": "BertPreTokenizer"}),
                json!({"type": "WordPiece", "prefix": "##", "cleanup": true}),
            ],
            Gpt2 | Roberta => [Value::Null, bytes(true), bytes(true)],
            GptNeoX => [json!({"type": "NFC"}), bytes(true), bytes(true)],
            Qwen2 => [
                json!({"type": "NFC"}),
                json!({"pretokenizers": [isolate(QWEN2_WORDS), bytes(false)]}),
                bytes(true),
            ],
            CodeLlama | Llama => {
                let strips = prefix_space || self == CodeLlama;
                [
                    Value::Null,
                    metaspace(scheme, false),
                    piece_decoder(true, strips),
                ]
            }
            Gemma => [
                replace("String", " ", "▁"),
                Value::Null,
                piece_decoder(true, false),
            ],
            T5 | XlmRoberta => {
                let saved = steps(saved_normalizer, "normalizers").unwrap_or_default();
                let charsmap = saved.into_iter().find(|it| it["type"] == "Precompiled");
                let words = [json!({"type": "WhitespaceSplit"}), metaspace(scheme, true)];
                [
                    json!(charsmap),
                    json!({"pretokenizers": words}),
                    metaspace(scheme, true),
                ]
            }
        })
    }
}

/// SentencePiece's scores are f32, and serde_json may miss their last bit as f64, which Python does
/// not. That bit breaks ties between segmentations.
fn as_python_reads(score: f64) -> f64 {
    let rounded = f64::from(score as f32);
    if rounded.to_bits().abs_diff(score.to_bits()) <= 2 {
        rounded
    } else {
        score
    }
}
