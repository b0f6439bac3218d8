//! Sentence embeddings: tokenize, encode, pool and normalise.

use crate::layers::{exactly, read_finite};
use crate::tokenizer::Tokenizer;
use crate::{Bert, BertConfig, ModelFiles, Result, Weights};
use std::fmt;
use tensorport_runtime::{self as runtime, Compiled, DType, Device, Tensor, compile};

/// Where a text is cut, unless the model's files say otherwise.
const MOST_TOKENS: usize = 256;
const BATCH: usize = 32;
/// Batches are padded to a multiple of this, so that few plans serve every length.
const LENGTH_STEP: usize = 8;

/// Turns texts into vectors of length 1, whose dot product measures how alike the texts are.
///
/// ```no_run
/// use tensorport::{DType, Device};
/// use tensorport_models::{Embedder, ModelFiles};
///
/// let files = ModelFiles::hub("sentence-transformers/all-MiniLM-L6-v2")?;
/// let embedder = Embedder::load(&files, DType::F32, &Device::auto()?)?;
/// let vectors = embedder.embed(&["A cat sleeps.", "The kitten naps."])?;
/// assert_eq!((vectors.len(), vectors[0].len()), (2, embedder.width()));
/// # Ok::<(), tensorport_models::Error>(())
/// ```
pub struct Embedder {
    tokenizer: Tokenizer,
    network: Compiled,
    device: Device,
    most_tokens: usize,
    width: usize,
}

impl Embedder {
    /// Loads a BERT model of sentence-transformers, such as all-MiniLM-L6-v2.
    pub fn load(files: &ModelFiles<'_>, dtype: DType, device: &Device) -> Result<Self> {
        let config = BertConfig::read(files)?;
        let most_tokens = most_tokens(files)?.min(config.positions);
        let tokenizer = Tokenizer::load(files)?;
        let pooling = Pooling::read(files)?;
        let bert = Bert::new(&config, &Weights::open(files, dtype, device)?)?;
        let network = compile(move |inputs: Vec<Tensor>| {
            let [tokens, lengths] = exactly(inputs)?;
            let states = bert.forward(&tokens, Some(&lengths))?.to_dtype(DType::F32)?;
            let pooled = pooling.apply(&states, &lengths)?;
            let norm = pooled.square()?.sum_keepdim(-1)?.sqrt()?.clamp_min(1e-12)?;
            Ok(vec![pooled.div(norm)?])
        });
        let network = network.with_input_facts(["batch,seq,i32", "batch,i32"])?;
        Ok(Self { tokenizer, network, device: device.clone(), most_tokens, width: config.width })
    }

    /// How many numbers a vector has.
    pub fn width(&self) -> usize {
        self.width
    }

    /// One vector for each text. A long text is cut, at 256 tokens for MiniLM.
    pub fn embed(&self, texts: &[impl AsRef<str>]) -> Result<Vec<Vec<f32>>> {
        let encode =
            |text: &str| self.tokenizer.encode_truncated(text, self.most_tokens).map(|it| it.0);
        let rows = texts.iter().map(|text| encode(text.as_ref())).collect::<Result<Vec<_>>>()?;
        // Texts of like length share a batch, so that little of it is padding.
        let mut order: Vec<usize> = (0..rows.len()).collect();
        order.sort_by_key(|&index| rows[index].len());
        let mut vectors = vec![Vec::new(); rows.len()];
        for batch in order.chunks(BATCH) {
            let values =
                self.run(&batch.iter().map(|&index| &rows[index][..]).collect::<Vec<_>>())?;
            for (&index, vector) in batch.iter().zip(values.chunks(self.width)) {
                vectors[index] = vector.into();
            }
        }
        Ok(vectors)
    }

    fn run(&self, rows: &[&[u32]]) -> Result<Vec<f32>> {
        let longest = rows.iter().map(|row| row.len()).fold(1, usize::max);
        let padded = longest.next_multiple_of(LENGTH_STEP).min(self.most_tokens);
        let pad = |row: &&[u32]| -> Vec<i32> {
            (0..padded).map(|index| row.get(index).map_or(0, |&id| id as i32)).collect()
        };
        let tokens: Vec<i32> = rows.iter().flat_map(pad).collect();
        let lengths: Vec<i32> = rows.iter().map(|row| row.len() as i32).collect();
        let [vectors] = exactly(self.network.call([
            Tensor::from_slice(&tokens, [rows.len(), padded], &self.device)?,
            Tensor::from_slice(&lengths, [rows.len()], &self.device)?,
        ])?)?;
        read_finite(&vectors)
    }
}

impl fmt::Debug for Embedder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Embedder(width {} on {})", self.width, self.device)
    }
}

fn most_tokens(files: &ModelFiles<'_>) -> Result<usize> {
    let file = files.find("sentence_bert_config.json")?;
    file.map_or(Ok(MOST_TOKENS), |file| file.config()?.size_or("max_seq_length", MOST_TOKENS))
}

/// How the states of a text's tokens become one vector.
#[derive(Clone, Copy)]
enum Pooling {
    Mean,
    FirstToken,
}

impl Pooling {
    fn read(files: &ModelFiles<'_>) -> Result<Self> {
        if let Some(file) = files.find("modules.json")? {
            let json = file.config()?;
            for key in (0..).map(|index| format!("{index}.type")) {
                let Some(module) = json.get::<String>(&key)? else { break };
                if !["Transformer", "Pooling", "Normalize"].iter().any(|it| module.ends_with(it)) {
                    return Err(json.unsupported(&key, "Transformer, Pooling or Normalize"));
                }
            }
        }
        let Some(file) = files.find("1_Pooling/config.json")? else { return Ok(Self::Mean) };
        let json = file.config()?;
        for mode in ["max_tokens", "weightedmean_tokens", "lasttoken"] {
            json.expect(&format!("pooling_mode_{mode}"), false)?;
        }
        match (json.get::<String>("pooling_mode")?.as_deref(), json.get("pooling_mode_cls_token")?)
        {
            (Some("cls"), _) | (None, Some(true)) => {
                json.expect("pooling_mode_mean_tokens", false).map(|()| Self::FirstToken)
            }
            (Some("mean") | None, _) => Ok(Self::Mean),
            _ => Err(json.unsupported("pooling_mode", "mean or cls")),
        }
    }

    /// Normalising follows, so a sum serves as the mean.
    fn apply(self, states: &Tensor, lengths: &Tensor) -> runtime::Result<Tensor> {
        match self {
            Self::FirstToken => states.select(1, 0),
            Self::Mean => {
                let positions =
                    Tensor::arange(0, states.size(1)? as i64, 1, DType::I32, states.device())?;
                let is_padding = positions.ge(lengths.unsqueeze(1)?)?.unsqueeze(2)?;
                states.masked_fill(&is_padding, 0.0)?.sum(1)
            }
        }
    }
}
