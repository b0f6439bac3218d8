//! A decoder of your own, on the crate's public API. This one is GPT-2, the shortest that has
//! published weights, though `LanguageModel::load` reads that family too.
//!
//! `cargo run --release -p tensorport-models --example gpt2 -- "Once upon a time"`

use tensorport::{AttentionOptions, Device, Tensor};
use tensorport_models::layers::{Activation, LayerNorm, Linear, merge_heads, split_heads};
use tensorport_models::{
    Decoder, DecoderNetwork, DecoderSpec, DecoderStep, GenerateOptions, LanguageModel, ModelFiles,
    Precision, Result, Weights,
};

struct Gpt2 {
    tokens: Tensor,
    positions: Tensor,
    blocks: Vec<Block>,
    norm: LayerNorm,
    head_size: usize,
    activation: Activation,
}

struct Block {
    attention_norm: LayerNorm,
    query_key_value: Linear,
    attention_output: Linear,
    mlp_norm: LayerNorm,
    up: Linear,
    down: Linear,
}

impl DecoderNetwork for Gpt2 {
    fn forward(&self, step: &mut DecoderStep<'_>) -> tensorport::Result<Tensor> {
        let positions = self.positions.index_select(0, step.positions())?;
        let mut x = self.tokens.index_select(0, step.tokens())?.add(positions)?;
        for (layer, block) in self.blocks.iter().enumerate() {
            let projected = block
                .query_key_value
                .forward(&block.attention_norm.forward(&x)?)?;
            let parts = split_heads(&projected, self.head_size)?.chunk(3, 1)?;
            let query_key_value = [&parts[0], &parts[1], &parts[2]];
            let attended = step.attend(layer, query_key_value, AttentionOptions::new())?;
            x = block
                .attention_output
                .forward(&merge_heads(&attended)?)?
                .add(x)?;
            let hidden = block
                .up
                .activated(&block.mlp_norm.forward(&x)?, self.activation)?;
            x = block.down.forward(&hidden)?.add(x)?;
        }
        self.norm
            .forward(&step.wanted(&x)?)?
            .linear(&self.tokens, None)
    }
}

/// Loads a checkpoint such as `openai-community/gpt2`.
pub fn load(files: &ModelFiles<'_>, device: &Device) -> Result<LanguageModel> {
    let config = files.model_config()?;
    config.expect("model_type", "gpt2")?;
    config.expect("scale_attn_weights", true)?;
    config.expect("scale_attn_by_inverse_layer_idx", false)?;
    config.expect("tie_word_embeddings", true)?;
    let (vocabulary, context) = (config.size("vocab_size")?, config.size("n_positions")?);
    let (width, heads) = (config.size("n_embd")?, config.size("n_head")?);
    let (layers, inner) = (
        config.size("n_layer")?,
        config.size_or("n_inner", 4 * width)?,
    );
    let epsilon = config.positive("layer_norm_epsilon", Some(1e-5))?;

    let weights = Weights::open(files, Precision::Auto, device)?;
    let root = weights.prefix("transformer", "wte.weight");
    let get = |name: &str, shape: &[usize]| weights.get(&format!("{root}{name}"), shape);
    let norm = |name: String| LayerNorm::load(&weights, &format!("{root}{name}"), width, epsilon);
    // GPT-2 stores its weights as [in, out].
    let linear = |name: String, inputs, outputs| -> Result<Linear> {
        let weight = get(&format!("{name}.weight"), &[inputs, outputs])?.t()?;
        Ok(Linear::new(
            weight,
            Some(get(&format!("{name}.bias"), &[outputs])?),
        ))
    };
    let block = |layer| {
        Ok(Block {
            attention_norm: norm(format!("h.{layer}.ln_1"))?,
            query_key_value: linear(format!("h.{layer}.attn.c_attn"), width, 3 * width)?,
            attention_output: linear(format!("h.{layer}.attn.c_proj"), width, width)?,
            mlp_norm: norm(format!("h.{layer}.ln_2"))?,
            up: linear(format!("h.{layer}.mlp.c_fc"), width, inner)?,
            down: linear(format!("h.{layer}.mlp.c_proj"), inner, width)?,
        })
    };
    let (head_size, dtype, device) = (width / heads, weights.dtype(), device.clone());
    let network = Gpt2 {
        tokens: get("wte.weight", &[vocabulary, width])?,
        positions: get("wpe.weight", &[context, width])?,
        blocks: (0..layers).map(block).collect::<Result<_>>()?,
        norm: norm("ln_f".into())?,
        head_size,
        activation: Activation::read(&config, "activation_function", Activation::GeluTanh)?,
    };
    let spec = DecoderSpec {
        vocabulary,
        context,
        key_heads: heads,
        head_size,
        ropes: Vec::new(),
        dtype,
        quantized_cache: false,
        layers: vec![device.clone(); layers],
        device,
    };
    LanguageModel::new(files, Decoder::new(network, spec)?)
}

fn main() -> Result<()> {
    let model = load(&ModelFiles::hub("openai-community/gpt2")?, &Device::auto()?)?;
    let prompt = std::env::args().nth(1).unwrap_or("Once upon a time".into());
    for piece in model
        .conversation()
        .generate(&prompt, &GenerateOptions::new().max_tokens(20))?
    {
        print!("{}", piece?.text);
    }
    println!();
    Ok(())
}
