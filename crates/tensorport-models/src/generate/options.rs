//! What a caller asks of a generation.

use crate::{Error, Result};

/// How long a generation may be, and how its tokens are chosen.
///
/// Whatever is not set here follows the model's `generation_config.json`, or a GGUF file's keys,
/// and what those leave out is as in transformers.
///
/// ```
/// use tensorport_models::GenerateOptions;
///
/// let options = GenerateOptions::new().max_tokens(100).temperature(0.7).top_p(0.9).seed(1);
/// options.validate()?;
/// assert!(options.top_p(1.5).validate().is_err());
/// # Ok::<(), tensorport_models::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, derive_setters::Setters)]
#[setters(strip_option)]
pub struct GenerateOptions {
    /// The most tokens to generate. It is 256 if the model sets no length either.
    pub(super) max_tokens: Option<usize>,
    /// What logits are divided by before a token is drawn. At 0 the likeliest is taken, and above
    /// 0 tokens are drawn, whatever the model's `do_sample` says.
    pub(super) temperature: Option<f32>,
    /// Draws only among the `top_k` likeliest tokens and their ties. 0 sets no limit. It is 50 if
    /// the model sets none either.
    pub(super) top_k: Option<usize>,
    /// Draws only among the fewest tokens whose probabilities add up to `top_p`.
    pub(super) top_p: Option<f32>,
    /// Draws only among the tokens that are at least `min_p` times as likely as the likeliest.
    pub(super) min_p: Option<f32>,
    /// Divides the logit of each token in the prompt or the answer by this, or multiplies it
    /// if it is negative. 1 changes nothing.
    pub(super) repetition_penalty: Option<f32>,
    /// Is subtracted from the logit of each token that is in the answer.
    pub(super) presence_penalty: f32,
    /// Is subtracted from a token's logit for each time that it is in the answer.
    pub(super) frequency_penalty: f32,
    #[setters(skip)]
    pub(super) stop: Option<Vec<String>>,
    /// Fixes the random draws.
    ///
    /// On one device and in one dtype, the same calls on a new conversation give the same tokens.
    /// So does repeating a conversation's last `chat` with the same options. Where only part of a
    /// prompt is in the cache, the rest takes other kernels than the whole would, so its logits may
    /// differ in their last bits from a new conversation's, and with them the tokens.
    pub(super) seed: Option<u64>,
    /// Takes nothing from the model's settings but its end tokens.
    pub(super) ignore_generation_config: bool,
}

impl GenerateOptions {
    /// The model's own settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends the answer just before the first of these strings. They replace the model's own.
    pub fn stop(self, strings: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            stop: Some(strings.into_iter().map(Into::into).collect()),
            ..self
        }
    }

    /// An error if an option is out of range, as generating would give.
    pub fn validate(&self) -> Result<()> {
        let check = |name, value: Option<f32>, range, fits: fn(f32) -> bool| match value {
            Some(value) if !(value.is_finite() && fits(value)) => {
                Err(Error::input(format!("{name} must be {range}, not {value}")))
            }
            _ => Ok(()),
        };
        check("the temperature", self.temperature, "0 or more", |it| {
            it >= 0.0
        })?;
        check("top-p", self.top_p, "above 0 and at most 1", |it| {
            it > 0.0 && it <= 1.0
        })?;
        check("min-p", self.min_p, "from 0 to 1", |it| {
            (0.0..=1.0).contains(&it)
        })?;
        check(
            "the repetition penalty",
            self.repetition_penalty,
            "above 0",
            |it| it > 0.0,
        )?;
        check(
            "the presence penalty",
            Some(self.presence_penalty),
            "finite",
            |_| true,
        )?;
        check(
            "the frequency penalty",
            Some(self.frequency_penalty),
            "finite",
            |_| true,
        )?;
        if self.stop.iter().flatten().any(String::is_empty) {
            return Err(Error::input("a stop string cannot be empty"));
        }
        Ok(())
    }
}
