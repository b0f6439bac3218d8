//! The rope settings of transformers' `config.json`.

use super::{Rope, RopeScaling, YARN_TURNS, yarn_attention_factor};
use crate::Result;
use crate::files::Config;

impl Rope {
    /// Reads the rope settings of a `config.json` whose model has these heads and this context.
    pub fn read(json: &Config, head_size: usize, context: usize) -> Result<Self> {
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
        Self::read_from(json, &[section], "rope_theta", head_size, context)
    }

    /// As [`read`](Self::read), with each setting from the first of `sections` that has it, and
    /// theta else from the top-level key `theta`.
    pub fn read_from(
        json: &Config,
        sections: &[&str],
        theta: &str,
        head_size: usize,
        context: usize,
    ) -> Result<Self> {
        json.expect("rope_interleaved", false)?;
        let settings = Settings { json, sections };
        let share = json.positive("partial_rotary_factor", Some(1.0))?;
        let size =
            (head_size as f64 * settings.number_or("partial_rotary_factor", share)?) as usize;
        let theta = settings.number_or("rope_theta", json.positive(theta, Some(10_000.0))?)?;
        if !Self::new(theta, size).fits(head_size) {
            let reason = format!("turns {size} of {head_size} elements, and must turn whole pairs");
            return Err(json.error("partial_rotary_factor", reason));
        }
        let (scaling, attention_factor) = settings.scaling(size / 2, context)?;
        Ok(Self {
            attention_factor,
            ..Self::scaled(theta, size, scaling)
        })
    }
}

struct Settings<'a> {
    json: &'a Config,
    sections: &'a [&'a str],
}

impl Settings<'_> {
    /// Where a setting is, or would be.
    fn key(&self, name: &str) -> String {
        let keys = || self.sections.iter().map(|it| format!("{it}.{name}"));
        let present = keys().find(|key| self.json.value(key).is_some());
        present.or(keys().next()).unwrap_or(name.into())
    }

    fn has(&self, name: &str) -> bool {
        self.json.value(&self.key(name)).is_some()
    }

    fn number(&self, name: &str) -> Result<f64> {
        self.json.positive(&self.key(name), None)
    }

    fn number_or(&self, name: &str, default: f64) -> Result<f64> {
        self.json.positive(&self.key(name), Some(default))
    }

    /// A scaling, with its attention factor.
    fn scaling(&self, pairs: usize, context: usize) -> Result<(RopeScaling, f64)> {
        let (json, original) = (self.json, "original_max_position_embeddings");
        let trained_context =
            json.size_or(original, json.size_or(&self.key(original), context)?)?;
        let stretch = || self.number_or("factor", context as f64 / trained_context as f64);
        let kind = self.key(if self.has("rope_type") {
            "rope_type"
        } else {
            "type"
        });
        match json.get::<String>(&kind)?.as_deref() {
            None if self.has("factor") => Err(json.error(&kind, "is missing")),
            None | Some("default") => Ok((RopeScaling::None, 1.0)),
            Some("linear") => {
                let factor = self.number("factor")?;
                Ok((RopeScaling::Linear { factor }, 1.0))
            }
            Some("llama3") => Ok((self.llama3(trained_context)?, 1.0)),
            Some("yarn") if !self.has("long_factor") => self.yarn(stretch()?, trained_context),
            // The first Phi-3 checkpoints have other names for it.
            Some("longrope" | "su" | "yarn") => self.longrope(stretch()?, trained_context, pairs),
            Some(_) => Err(json.unsupported(&kind, "default, linear, llama3, yarn or longrope")),
        }
    }

    fn llama3(&self, trained_context: usize) -> Result<RopeScaling> {
        let (low, high) = (
            self.number("low_freq_factor")?,
            self.number("high_freq_factor")?,
        );
        if high <= low {
            let key = self.key("high_freq_factor");
            return Err(self.json.unsupported(&key, "above the low one"));
        }
        Ok(RopeScaling::Llama3 {
            factor: self.number("factor")?,
            low,
            high,
            trained_context,
        })
    }

    fn yarn(&self, factor: f64, trained_context: usize) -> Result<(RopeScaling, f64)> {
        let given = |name| self.json.positive_if_set(&self.key(name));
        let attention_factor = match given("mscale")?.zip(given("mscale_all_dim")?) {
            Some((above, below)) => {
                yarn_attention_factor(factor.powf(above))
                    / yarn_attention_factor(factor.powf(below))
            }
            None => yarn_attention_factor(factor),
        };
        let scaling = RopeScaling::Yarn {
            factor,
            low: given("beta_slow")?.unwrap_or(YARN_TURNS[0]),
            high: given("beta_fast")?.unwrap_or(YARN_TURNS[1]),
            trained_context,
            truncate: self.json.get(&self.key("truncate"))?.unwrap_or(true),
        };
        Ok((
            scaling,
            self.number_or("attention_factor", attention_factor)?,
        ))
    }

    fn longrope(
        &self,
        factor: f64,
        trained_context: usize,
        pairs: usize,
    ) -> Result<(RopeScaling, f64)> {
        let factors = |name| {
            let key = self.key(name);
            let factors: Vec<f32> = self.json.require(&key)?;
            match factors.len() == pairs && factors.iter().all(|&it| it > 0.0) {
                true => Ok(factors),
                false => Err(self
                    .json
                    .error(&key, format!("must be {pairs} numbers above 0"))),
            }
        };
        let scaling = RopeScaling::LongRope {
            short: factors("short_factor")?,
            long: factors("long_factor")?,
            trained_context,
        };
        let attention_factor = (1.0 + factor.max(1.0).log(trained_context as f64)).sqrt();
        Ok((
            scaling,
            self.number_or("attention_factor", attention_factor)?,
        ))
    }
}
