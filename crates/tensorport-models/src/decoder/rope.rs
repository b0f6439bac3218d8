//! The angles of the rotary position embedding.

use crate::Result;
use crate::files::Config;
use std::f64::consts::TAU;

/// A rotary position embedding (RoPE), over the whole of each head.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rope {
    /// The base of its frequencies.
    pub theta: f64,
    /// How they are lowered to stretch the model's context.
    pub scaling: RopeScaling,
}

/// How a [`Rope`]'s frequencies are lowered to stretch a model's context.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's text says what its fields are")]
pub enum RopeScaling {
    /// They are left alone.
    None,
    /// All are divided by `factor`.
    Linear { factor: f64 },
    /// Pairs that turn fewer than `low` times in the `trained_context` are slowed by `factor`, those
    /// that turn more than `high` times are left alone, and those between are blended.
    Llama3 {
        factor: f64,
        low: f64,
        high: f64,
        trained_context: f64,
    },
}

impl Rope {
    /// Reads the rope settings of a `config.json` whose model has this context.
    pub fn read(json: &Config, context: usize) -> Result<Self> {
        // transformers 5 renamed the section, and moved theta into it.
        let has_scaling = json
            .value("rope_scaling")
            .is_some_and(|it| *it != serde_json::json!({}));
        let section = if has_scaling {
            "rope_scaling"
        } else {
            "rope_parameters"
        };
        json.expect(&format!("{section}.full_attention"), ())?;
        let key = |name| format!("{section}.{name}");
        let number = |name| json.positive(&key(name), None);
        json.expect("rope_interleaved", false)?;
        json.expect("partial_rotary_factor", 1.0)?;
        json.expect(&key("partial_rotary_factor"), 1.0)?;
        let kind = key(json
            .value(&key("rope_type"))
            .map_or("type", |_| "rope_type"));
        let scaling = match json.get::<String>(&kind)?.as_deref() {
            None if has_scaling => {
                return Err(json.unsupported(section, "null, or have a `rope_type`"));
            }
            None | Some("default") => RopeScaling::None,
            Some("linear") => RopeScaling::Linear {
                factor: number("factor")?,
            },
            Some("llama3") => {
                let (low, high) = (number("low_freq_factor")?, number("high_freq_factor")?);
                if high <= low {
                    return Err(json.unsupported(&key("high_freq_factor"), "above the low one"));
                }
                let original = "original_max_position_embeddings";
                let nested = json.positive(&key(original), Some(context as f64))?;
                let trained_context = json.positive(original, Some(nested))?;
                RopeScaling::Llama3 {
                    factor: number("factor")?,
                    low,
                    high,
                    trained_context,
                }
            }
            Some(_) => return Err(json.unsupported(&kind, "default, linear or llama3")),
        };
        let theta = json.positive("rope_theta", Some(10_000.0))?;
        Ok(Self {
            theta: json.positive(&key("rope_theta"), Some(theta))?,
            scaling,
        })
    }

    /// For each position, the cosines of its angles and then their sines.
    ///
    /// The host works these out, because some graphics drivers get a large angle's sine wrong.
    pub(super) fn table(&self, positions: usize, head_size: usize) -> Vec<f32> {
        let frequencies: Vec<f32> = (0..head_size / 2)
            .map(|pair| self.frequency(pair, head_size))
            .collect();
        let row = |position: usize| {
            let angles = frequencies
                .iter()
                .map(move |frequency| position as f32 * frequency);
            angles.clone().map(f32::cos).chain(angles.map(f32::sin))
        };
        (0..positions).flat_map(row).collect()
    }

    /// Radians a position, in f32 as the models were trained.
    fn frequency(&self, pair: usize, head_size: usize) -> f32 {
        let frequency = f64::from(
            (self.theta as f32)
                .powf((2 * pair) as f32 / head_size as f32)
                .recip(),
        );
        let share = match self.scaling {
            RopeScaling::None => 1.0,
            RopeScaling::Linear { factor } => factor.recip(),
            RopeScaling::Llama3 {
                factor,
                low,
                high,
                trained_context,
            } => {
                let turns = trained_context * frequency / TAU;
                let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                kept + (1.0 - kept) / factor
            }
        };
        (frequency * share) as f32
    }
}
