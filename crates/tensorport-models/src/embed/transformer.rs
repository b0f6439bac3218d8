//! The Transformer module: a BERT or an ONNX file, its tokenizer, and `sentence_bert_config.json`.

use super::input::{Encoder, Input, Limits, Network, expect_rows};
use super::onnx::{self, OnnxEncoder};
use super::settings::{MULTI_VECTOR, RERANKER, SPARSE, not_dense};
use crate::files::Config;
use crate::{Bert, BertConfig, Error, ModelFiles, Precision, Result, Tokenizer, Weights};
use serde_json::{Map, Value};
use tensorport_runtime::Device;

/// The settings are in the first `sentence_<name>_config.json` that has any.
const SETTINGS_NAMES: [&str; 7] = [
    "bert",
    "roberta",
    "distilbert",
    "camembert",
    "albert",
    "xlm-roberta",
    "xlnet",
];

/// Arguments of transformers' loaders that leave the vectors as they are, but for their precision.
const NEUTRAL_ARGUMENTS: [&str; 7] = [
    "add_pooling_layer",
    "attn_implementation",
    "dtype",
    "torch_dtype",
    "trust_remote_code",
    "use_cache",
    "use_fast",
];

/// The limit of an ONNX model whose files state none.
const USUAL_POSITIONS: usize = 512;

#[derive(Default)]
pub(super) struct Transformer {
    /// Whether no modules follow it.
    is_alone: bool,
    limits: Limits,
    lowercase: bool,
    output_hidden_states: Option<bool>,
}

impl Transformer {
    pub(super) fn read(files: &ModelFiles<'_>) -> Result<Self> {
        for name in SETTINGS_NAMES {
            if let Some(json) = files.config(&format!("sentence_{name}_config.json"))?
                && json.root().as_object().is_none_or(|keys| !keys.is_empty())
            {
                return Self::from_json(&json);
            }
        }
        Ok(Self::default())
    }

    /// The settings of a model with no `modules.json`, if it is an encoder of plain text.
    pub(super) fn plain(files: &ModelFiles<'_>) -> Result<Self> {
        if let Some(json) = files.config("config.json")? {
            expect_encoder(&json)?;
        }
        let reason = "sentence-transformers would put each text through this chat template, \
                      which is not supported";
        if let Some(file) = files.find("chat_template.jinja")? {
            return Err(Error::file(file.path, reason));
        }
        if let Some(json) = files.config("tokenizer_config.json")?
            && json.value("chat_template").is_some()
        {
            return Err(json.error("chat_template", format!("is set: {reason}")));
        }
        Ok(Self {
            is_alone: true,
            ..Self::default()
        })
    }

    fn from_json(json: &Config) -> Result<Self> {
        expect_token_embeddings(json)?;
        json.expect("tokenizer_name_or_path", ())?;

        let group = |old, new| if json.value(old).is_some() { old } else { new };
        let tokenizer = group("tokenizer_args", "processor_kwargs");
        let config = group("config_args", "config_kwargs");
        expect_only(json, group("model_args", "model_kwargs"), &[])?;
        expect_only(json, tokenizer, &["model_max_length"])?;
        expect_only(json, config, &["output_hidden_states"])?;
        for call in ["processing_kwargs.common", "processing_kwargs.text"] {
            expect_only(json, call, &["max_length", "padding", "truncation"])?;
            for (name, usual) in [("padding", "longest"), ("truncation", "longest_first")] {
                let key = format!("{call}.{name}");
                json.expect(&key, usual)
                    .or_else(|_| json.expect(&key, true))?;
            }
        }

        // The first of these keys that is set wins.
        let limit = |keys: &[&str]| {
            let overrides = [
                "processing_kwargs.common.max_length",
                "processing_kwargs.text.max_length",
            ];
            let key = overrides
                .iter()
                .chain(keys)
                .find(|key| json.value(key).is_some());
            key.map(|key| json.size(key)).transpose()
        };
        Ok(Self {
            is_alone: false,
            limits: Limits {
                text: limit(&[&format!("{tokenizer}.model_max_length"), "max_seq_length"])?,
                query: limit(&["query_length"])?,
                document: limit(&["document_length"])?,
            },
            lowercase: json.get("do_lower_case")?.unwrap_or(false),
            output_hidden_states: json.get(&format!("{config}.output_hidden_states"))?,
        })
    }

    pub(super) fn load(
        self,
        files: &ModelFiles<'_>,
        precision: Precision,
        device: &Device,
    ) -> Result<Input> {
        let bert = bert_config(files);
        if (bert.is_err() || !files.has_safetensors()?)
            && let Some(file) = files.find_onnx()?
        {
            let json = files.config("config.json")?;
            let positions = json.as_ref().map(onnx::positions).transpose()?.flatten();
            let tokenizer = self.tokenizer(files)?;
            let positions = positions.or(tokenizer.parts.model_max_length);
            let positions = positions.unwrap_or(USUAL_POSITIONS);
            let limits = self.limits(&tokenizer, positions)?;
            let first = json.as_ref().map_or(Ok(0), onnx::first_position)?;
            let encoder = OnnxEncoder::load(&file, self.is_alone, first, precision, device)?;
            return Ok(Input {
                tokenizer,
                limits,
                width: encoder.width,
                encoder: Encoder::Transformer {
                    network: Network::Onnx(encoder.into()),
                    positions,
                    shown_layers: None,
                },
            });
        }

        let (json, config) = bert?;
        let shows_layers = self
            .output_hidden_states
            .or(json.get("output_hidden_states")?);
        let tokenizer = self.tokenizer(files)?;
        expect_rows(config.vocabulary, &tokenizer, files, "config.json")?;
        let limits = self.limits(&tokenizer, config.positions)?;
        let bert = Bert::new(&config, &Weights::open(files, precision, device)?)?;
        Ok(Input {
            tokenizer,
            limits,
            width: config.width,
            encoder: Encoder::Transformer {
                network: Network::Bert(bert.into()),
                positions: config.positions,
                shown_layers: (shows_layers == Some(true)).then_some(config.layers + 1),
            },
        })
    }

    fn tokenizer(&self, files: &ModelFiles<'_>) -> Result<Tokenizer> {
        let tokenizer = Tokenizer::load_with(files, self.lowercase)?;
        expect_plain_batches(&tokenizer, files)?;
        Ok(tokenizer)
    }

    fn limits(&self, tokenizer: &Tokenizer, positions: usize) -> Result<Limits> {
        let text = (self.limits.text.or(tokenizer.parts.model_max_length)).or(Some(positions));
        let [text, query, document] = [text, self.limits.query, self.limits.document]
            .map(|limit| Some(limit?.min(positions)));
        for limit in [text, query, document].into_iter().flatten() {
            // It fails if the special tokens leave no room for a text.
            tokenizer.encode_truncated("", limit)?;
        }
        Ok(Limits {
            text,
            query,
            document,
        })
    }
}

fn bert_config(files: &ModelFiles<'_>) -> Result<(Config, BertConfig)> {
    let json = files.model_config()?;
    json.require::<String>("model_type")?;
    let config = BertConfig::from_json(&json)?;
    Ok((json, config))
}

fn expect_encoder(json: &Config) -> Result<()> {
    for name in json.one_or_many::<String>("architectures")? {
        let kind = match name.as_str() {
            name if name.contains("ColBERT") => MULTI_VECTOR,
            name if !name.ends_with("ForSequenceClassification") => continue,
            _ if json.value("id2label.0").is_some() && json.value("id2label.1").is_none() => {
                RERANKER
            }
            _ => "a classifier or a reranker (cross-encoder), which scores labels",
        };
        return Err(json.error("architectures", not_dense(&name, kind)));
    }
    Ok(())
}

/// Refuses a module that gives anything but the last layer's states for a plain text.
fn expect_token_embeddings(json: &Config) -> Result<()> {
    let key = "transformer_task";
    match json.get::<String>(key)?.as_deref() {
        Some(task @ "sequence-classification") => Err(json.error(key, not_dense(task, RERANKER))),
        Some(task @ "fill-mask") => Err(json.error(key, not_dense(task, SPARSE))),
        _ => json.expect(key, "feature-extraction"),
    }?;
    json.expect("query_expansion", ())?;
    if json.value("modality_config").is_some() {
        json.expect("modality_config.message", ())?;
        json.expect("modality_config.text.method", "forward")?;
        let key = "modality_config.text.method_output_name";
        if json.one_or_many::<String>(key)? != ["last_hidden_state"] {
            return Err(json.unsupported(key, "\"last_hidden_state\""));
        }
        json.expect("module_output_name", "token_embeddings")?;
    }
    Ok(())
}

/// Refuses an argument in `group` that may change the vectors, and is not `honoured`.
fn expect_only(json: &Config, group: &str, honoured: &[&str]) -> Result<()> {
    let arguments: Map<String, Value> = json.get(group)?.unwrap_or_default();
    let is_known = |name: &str| honoured.contains(&name) || NEUTRAL_ARGUMENTS.contains(&name);
    match arguments.keys().find(|name| !is_known(name)) {
        Some(name) => Err(json.error(&format!("{group}.{name}"), "is not supported")),
        None => Ok(()),
    }
}

/// Refuses a tokenizer whose batches are not padded on the right and masked.
fn expect_plain_batches(tokenizer: &Tokenizer, files: &ModelFiles<'_>) -> Result<()> {
    let by_batch = "makes a text's vector depend on the other texts in its batch";
    if tokenizer.parts.pads_left {
        return Err(Error::input(format!(
            "the tokenizer's `padding_side` of left {by_batch}"
        )));
    }
    let key = "model_input_names";
    if let Some(json) = files.config("tokenizer_config.json")?
        && let Some(inputs) = json.get::<Vec<String>>(key)?
        && !inputs.iter().any(|it| it == "attention_mask")
    {
        return Err(json.error(key, format!("lacks `attention_mask`, which {by_batch}")));
    }
    Ok(())
}
