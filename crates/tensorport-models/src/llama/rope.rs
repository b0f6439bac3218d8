//! The angles of the rotary position embedding.

use crate::Result;
use crate::files::Config;
use std::f64::consts::TAU;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Rope {
    pub(super) theta: f64,
    pub(super) scaling: Scaling,
}

/// How rotations are slowed to stretch a model's context.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scaling {
    None,
    Linear {
        factor: f64,
    },
    /// Pairs that turn fewer than `low` times in the trained context are slowed by `factor`, those
    /// that turn more than `high` times are left alone, and those between are blended.
    Llama3 {
        factor: f64,
        low: f64,
        high: f64,
        trained_context: f64,
    },
}

impl Rope {
    pub(super) fn read(json: &Config, context: usize) -> Result<Self> {
        // transformers 5 renamed the section, and moved theta into it.
        let has_scaling = json.value("rope_scaling").is_some_and(|it| *it != serde_json::json!({}));
        let section = if has_scaling { "rope_scaling" } else { "rope_parameters" };
        json.expect(&format!("{section}.full_attention"), ())?;
        let key = |name| format!("{section}.{name}");
        let number = |name| json.positive(&key(name), None);
        json.expect("rope_interleaved", false)?;
        json.expect("partial_rotary_factor", 1.0)?;
        json.expect(&key("partial_rotary_factor"), 1.0)?;
        let kind = key(json.value(&key("rope_type")).map_or("type", |_| "rope_type"));
        let scaling = match json.get::<String>(&kind)?.as_deref() {
            None if has_scaling => {
                return Err(json.unsupported(section, "null, or have a `rope_type`"));
            }
            None | Some("default") => Scaling::None,
            Some("linear") => Scaling::Linear { factor: number("factor")? },
            Some("llama3") => {
                let (low, high) = (number("low_freq_factor")?, number("high_freq_factor")?);
                if high <= low {
                    return Err(json.unsupported(&key("high_freq_factor"), "above the low one"));
                }
                let original = "original_max_position_embeddings";
                let nested = json.positive(&key(original), Some(context as f64))?;
                let trained_context = json.positive(original, Some(nested))?;
                Scaling::Llama3 { factor: number("factor")?, low, high, trained_context }
            }
            Some(_) => return Err(json.unsupported(&kind, "default, linear or llama3")),
        };
        let theta = json.positive("rope_theta", Some(10_000.0))?;
        Ok(Self { theta: json.positive(&key("rope_theta"), Some(theta))?, scaling })
    }

    /// For each position, the cosines of its angles and then their sines.
    ///
    /// The host works these out, because some graphics drivers get a large angle's sine wrong.
    pub(super) fn table(&self, positions: usize, head_size: usize) -> Vec<f32> {
        let speeds: Vec<f32> = (0..head_size / 2).map(|pair| self.speed(pair, head_size)).collect();
        let row = |position: usize| {
            let angles = speeds.iter().map(move |speed| position as f32 * speed);
            angles.clone().map(f32::cos).chain(angles.map(f32::sin))
        };
        (0..positions).flat_map(row).collect()
    }

    /// Radians a position, in f32 as the models were trained.
    fn speed(&self, pair: usize, head_size: usize) -> f32 {
        let speed =
            f64::from((self.theta as f32).powf((2 * pair) as f32 / head_size as f32).recip());
        let share = match self.scaling {
            Scaling::None => 1.0,
            Scaling::Linear { factor } => factor.recip(),
            Scaling::Llama3 { factor, low, high, trained_context } => {
                let turns = trained_context * speed / TAU;
                let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                kept + (1.0 - kept) / factor
            }
        };
        (speed * share) as f32
    }
}
