//! BERT, the encoder of which MiniLM is a small one.

mod config;

pub use config::BertConfig;

use crate::layers::{Activation, LayerNorm, Linear, exactly, merge_heads, split_heads};
use crate::{Result, Weights};
use tensorport_runtime::{self as runtime, AttentionOptions, Tensor};

/// A BERT encoder. Its methods run eagerly, and can be called inside `compile`.
///
/// ```
/// use tensorport::{DType, Device, Tensor, compile};
/// use tensorport_models::{Bert, BertConfig, ModelFiles, Weights};
///
/// let json = r#"{"vocab_size": 100, "hidden_size": 16, "intermediate_size": 32,
///                "num_attention_heads": 2, "num_hidden_layers": 1}"#;
/// let config = BertConfig::read(&ModelFiles::bytes([("config.json", json.as_bytes())]))?;
/// let device = Device::open("cpu")?;
/// let bert = Bert::new(&config, &Weights::random(0, DType::F32, &device)?)?;
/// let network = compile(move |x| Ok(vec![bert.forward(&x[0], Some(&x[1]))?]));
///
/// let tokens = Tensor::from_slice(&[5, 17, 42, 8, 0, 0], [2, 3], &device)?;
/// let lengths = Tensor::from_slice(&[3, 1], [2], &device)?;
/// assert_eq!(network.call([tokens, lengths])?[0].shape(), [2, 3, config.width()]);
/// # Ok::<(), tensorport_models::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Bert {
    words: Tensor,
    /// Each position's embedding, plus that of the first token type, which every token has.
    positions: Tensor,
    norm: LayerNorm,
    layers: Vec<Layer>,
    is_causal: bool,
}

impl Bert {
    /// Builds the network from its weights.
    pub fn new(config: &BertConfig, weights: &Weights<'_>) -> Result<Self> {
        let root = weights.prefix("bert", "embeddings.word_embeddings.weight");
        weights.expect_no(&format!(
            "{root}encoder.layer.{}.output.dense.weight",
            config.layers
        ))?;
        let table = |name, rows| {
            weights.get(
                &format!("{root}embeddings.{name}_embeddings.weight"),
                &[rows, config.width],
            )
        };
        let words = table("word", config.vocabulary)?;
        let first_type = table("token_type", config.token_types)?.select(0, 0)?;
        let layer = |index| Layer::load(config, weights, &format!("{root}encoder.layer.{index}"));
        Ok(Self {
            words,
            positions: table("position", config.positions)?.add(first_type)?,
            norm: layer_norm(config, weights, &format!("{root}embeddings"))?,
            layers: (0..config.layers).map(layer).collect::<Result<_>>()?,
            is_causal: config.is_causal,
        })
    }

    /// Each token's state, `[batch, tokens, width]`, from ids of `[batch, tokens]`.
    ///
    /// Rows are padded on the right, and `lengths`, of `[batch]`, counts their real tokens.
    pub fn forward(&self, tokens: &Tensor, lengths: Option<&Tensor>) -> runtime::Result<Tensor> {
        self.encode(&self.embed(tokens)?, lengths)
    }

    /// The transformer layers alone, from and to `[batch, tokens, width]`.
    pub fn encode(&self, x: &Tensor, lengths: Option<&Tensor>) -> runtime::Result<Tensor> {
        let seen = self.attention_options(lengths);
        self.layers
            .iter()
            .try_fold(x.clone(), |x, layer| layer.forward(&x, seen))
    }

    /// The tokens' states before the first layer, and after each.
    #[cfg(feature = "text")]
    pub(crate) fn hidden_states(
        &self,
        tokens: &Tensor,
        lengths: &Tensor,
    ) -> runtime::Result<Vec<Tensor>> {
        let mut states = vec![self.embed(tokens)?];
        for (index, layer) in self.layers.iter().enumerate() {
            states.push(layer.forward(&states[index], self.attention_options(Some(lengths)))?);
        }
        Ok(states)
    }

    fn embed(&self, tokens: &Tensor) -> runtime::Result<Tensor> {
        let positions = self
            .positions
            .narrow_symbolic(0, &0.into(), &tokens.dim(1)?)?;
        self.norm
            .forward(&self.words.index_select(0, tokens)?.add(positions)?)
    }

    /// A causal mask needs no lengths, since padding comes after every real token.
    fn attention_options<'a>(&self, lengths: Option<&'a Tensor>) -> AttentionOptions<'a> {
        match lengths {
            Some(lengths) if !self.is_causal => AttentionOptions::new().lengths(lengths),
            _ => AttentionOptions::new().causal(self.is_causal),
        }
    }
}

#[derive(Clone, Debug)]
struct Layer {
    head_size: usize,
    query_key_value: Linear,
    attention_output: Linear,
    attention_norm: LayerNorm,
    up: Linear,
    activation: Activation,
    down: Linear,
    output_norm: LayerNorm,
}

impl Layer {
    fn load(config: &BertConfig, weights: &Weights<'_>, name: &str) -> Result<Self> {
        let BertConfig {
            width,
            feed_forward,
            heads,
            ..
        } = *config;
        let linear =
            |part: &str, shape| Linear::load(weights, &format!("{name}.{part}"), shape, true);
        let project = |part| linear(&format!("attention.self.{part}"), [width, width]);
        let norm = |part| layer_norm(config, weights, &format!("{name}.{part}"));
        Ok(Self {
            head_size: width / heads,
            query_key_value: Linear::joined(&[
                project("query")?,
                project("key")?,
                project("value")?,
            ])?,
            attention_output: linear("attention.output.dense", [width, width])?,
            attention_norm: norm("attention.output")?,
            up: linear("intermediate.dense", [width, feed_forward])?,
            activation: config.activation,
            down: linear("output.dense", [feed_forward, width])?,
            output_norm: norm("output")?,
        })
    }

    fn forward(&self, x: &Tensor, seen: AttentionOptions<'_>) -> runtime::Result<Tensor> {
        let heads = split_heads(&self.query_key_value.forward(x)?, self.head_size)?;
        let [query, key, value] = exactly(heads.chunk(3, 1)?)?;
        let attended = merge_heads(&query.attention(&key, &value, &seen)?)?;
        let x = self
            .attention_norm
            .forward(&self.attention_output.forward(&attended)?.add(x)?)?;
        let hidden = self.up.activated(&x, self.activation)?;
        self.output_norm
            .forward(&self.down.forward(&hidden)?.add(&x)?)
    }
}

fn layer_norm(config: &BertConfig, weights: &Weights<'_>, owner: &str) -> Result<LayerNorm> {
    LayerNorm::load(
        weights,
        &format!("{owner}.LayerNorm"),
        config.width,
        config.epsilon,
    )
}
