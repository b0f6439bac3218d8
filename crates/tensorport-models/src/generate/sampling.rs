//! Drawing a token from those that temperature, top-k, top-p and their kin leave.

use super::candidates::{Candidate, likeliest_first};

/// Which tokens may be drawn. Each step sees what the ones before it left, in transformers' order,
/// which is that of the fields.
#[derive(Clone, Copy)]
pub(super) struct Sampling {
    pub(super) temperature: f32,
    pub(super) top_k: usize,
    pub(super) top_p: f32,
    pub(super) min_p: f32,
    pub(super) typical_p: f32,
    pub(super) epsilon_cutoff: f32,
    pub(super) eta_cutoff: f32,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            temperature: 1.0,
            top_k: 50,
            top_p: 1.0,
            min_p: 0.0,
            typical_p: 1.0,
            epsilon_cutoff: 0.0,
            eta_cutoff: 0.0,
        }
    }
}

impl Sampling {
    /// The token at `draw`, from 0 to 1, along the probabilities of those that may be drawn.
    pub(super) fn pick(&self, mut candidates: Vec<Candidate>, draw: f64) -> Option<u32> {
        if (1..candidates.len()).contains(&self.top_k) {
            let least = candidates
                .select_nth_unstable_by(self.top_k - 1, likeliest_first)
                .1
                .logit;
            candidates.retain(|it| it.logit >= least);
        }
        candidates.sort_unstable_by(likeliest_first);
        let largest = candidates.first()?.logit;
        let weighed = |it: &Candidate| (it.token, self.weight(it.logit, largest));
        let mut left = Distribution(candidates.iter().map(weighed).collect());

        left.keep_mass(self.top_p);
        left.keep_weights_from(self.min_p.into());
        if self.typical_p < 1.0 {
            left.keep_typical(self.typical_p);
        }
        if self.epsilon_cutoff > 0.0 {
            left.keep_weights_from(f64::from(self.epsilon_cutoff) * left.total());
        }
        if self.eta_cutoff > 0.0 {
            let epsilon = f64::from(self.eta_cutoff);
            let eta = epsilon.min(epsilon.sqrt() * (-left.entropy()).exp());
            left.keep_weights_from(eta * left.total());
        }
        let point = draw * left.total();
        let index = left
            .running_totals()
            .take_while(|&total| total <= point)
            .count();
        left.0.get(index).or(left.0.last()).map(|&(token, _)| token)
    }

    /// What [`pick`](Self::pick) gives for all tokens, if the `likeliest` of them are enough to tell.
    /// With no top-k, that takes the `total` of all tokens' weights.
    pub(super) fn pick_from_likeliest(
        &self,
        likeliest: Vec<Candidate>,
        total: Option<f64>,
        draw: f64,
    ) -> Option<u32> {
        if (1..=likeliest.len()).contains(&self.top_k) {
            return self.pick(likeliest, draw);
        }
        let largest = likeliest.iter().map(|it| it.logit).reduce(f32::max)?;
        let weights = || likeliest.iter().map(|it| self.weight(it.logit, largest));
        let share = weights().sum::<f64>() / total?;
        if f64::from(self.top_p) < share || weights().any(|it| it < self.min_p.into()) {
            let top_p = (f64::from(self.top_p) / share).min(1.0) as f32;
            return Self { top_p, ..*self }.pick(likeliest, draw);
        }
        let cutoffs = self.min_p + self.epsilon_cutoff + self.eta_cutoff;
        let keeps_all = self.top_p == 1.0 && self.typical_p == 1.0 && cutoffs == 0.0;
        (keeps_all && draw < share).then(|| self.pick(likeliest, draw / share))?
    }

    fn weight(&self, logit: f32, largest: f32) -> f64 {
        ((f64::from(logit) - f64::from(largest)) / f64::from(self.temperature)).exp()
    }
}

/// Tokens, each with a weight in proportion to its probability. The largest starts as 1.
struct Distribution(Vec<(u32, f64)>);

impl Distribution {
    fn weights(&self) -> impl Iterator<Item = f64> {
        self.0.iter().map(|&(_, weight)| weight)
    }

    fn total(&self) -> f64 {
        self.weights().sum()
    }

    fn running_totals(&self) -> impl Iterator<Item = f64> {
        self.weights().scan(0.0, |total, weight| {
            *total += weight;
            Some(*total)
        })
    }

    fn entropy(&self) -> f64 {
        let total = self.total();
        self.weights()
            .filter(|&it| it > 0.0)
            .map(|it| -it / total * (it / total).ln())
            .sum()
    }

    /// How many of the first tokens it takes to hold `share` of the probability.
    fn holding(&self, share: f32) -> usize {
        let enough = self.total() * f64::from(share);
        (self
            .running_totals()
            .take_while(|&total| total < enough)
            .count()
            + 1)
        .min(self.0.len())
    }

    fn keep_mass(&mut self, share: f32) {
        self.0.truncate(self.holding(share));
    }

    /// The likeliest token always stays.
    fn keep_weights_from(&mut self, least: f64) {
        let least = least.min(self.weights().fold(0.0, f64::max));
        self.0.retain(|&(_, weight)| weight >= least);
    }

    /// Locally typical sampling: keeps the tokens whose surprisal is nearest the entropy.
    fn keep_typical(&mut self, share: f32) {
        let (total, entropy) = (self.total(), self.entropy());
        let distance = |&(_, weight): &(u32, f64)| ((weight / total).ln() + entropy).abs();
        self.0.sort_by(|a, b| distance(a).total_cmp(&distance(b)));
        let farthest = distance(&self.0[self.holding(share) - 1]);
        self.0.retain(|it| distance(it) <= farthest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often each token comes up in 1,000 evenly spaced draws.
    fn counts(sampling: Sampling) -> [usize; 4] {
        let logits = (0..).zip([0.1, 0.4, 0.2, 0.3].map(f32::ln));
        let candidates: Vec<_> = logits
            .map(|(token, logit)| Candidate { token, logit })
            .collect();
        let mut counts = [0; 4];
        for step in 0..1000 {
            let draw = (f64::from(step) + 0.5) / 1000.0;
            counts[sampling.pick(candidates.clone(), draw).unwrap() as usize] += 1;
        }
        counts
    }

    #[test]
    fn draws_follow_the_probabilities_that_the_options_leave() {
        let all = Sampling {
            top_k: 0,
            ..Sampling::default()
        };
        assert_eq!(counts(all), [100, 400, 200, 300]);
        assert_eq!(
            counts(Sampling {
                temperature: 0.5,
                ..all
            }),
            [33, 533, 134, 300]
        );
        assert_eq!(
            counts(Sampling {
                temperature: 1e-40,
                ..all
            }),
            [0, 1000, 0, 0]
        );
        assert_eq!(counts(Sampling { top_k: 2, ..all }), [0, 571, 0, 429]);
        assert_eq!(counts(Sampling { top_k: 9, ..all }), [100, 400, 200, 300]);
        assert_eq!(counts(Sampling { top_p: 0.8, ..all }), [0, 444, 222, 334]);
        assert_eq!(counts(Sampling { top_p: 0.01, ..all }), [0, 1000, 0, 0]);
        assert_eq!(
            counts(Sampling {
                top_k: 2,
                top_p: 0.5,
                ..all
            }),
            [0, 1000, 0, 0]
        );
        assert_eq!(counts(Sampling { min_p: 0.6, ..all }), [0, 571, 0, 429]);
        assert_eq!(
            counts(Sampling {
                typical_p: 0.4,
                ..all
            }),
            [0, 0, 400, 600]
        );
        assert_eq!(
            counts(Sampling {
                epsilon_cutoff: 0.25,
                ..all
            }),
            [0, 571, 0, 429]
        );
        assert_eq!(
            counts(Sampling {
                epsilon_cutoff: 0.9,
                ..all
            }),
            [0, 1000, 0, 0]
        );
    }
}
