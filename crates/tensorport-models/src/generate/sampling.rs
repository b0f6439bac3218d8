//! Drawing a token from those that temperature, top-k, top-p and their kin leave.

use tensorport_runtime::{DType, Result, Tensor};

/// The fewest tokens in a shortlist, which leaves room for the ties of a top-k.
const SHORTLIST: usize = 256;

/// Which tokens may be drawn. Each step sees what the ones before it left: first those in `order`,
/// and then the others in the order of their fields.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Sampling {
    pub(super) order: [Stage; 4],
    pub(super) temperature: f32,
    pub(super) top_k: usize,
    pub(super) top_p: f32,
    pub(super) min_p: f32,
    pub(super) typical_p: f32,
    pub(super) epsilon_cutoff: f32,
    pub(super) eta_cutoff: f32,
}

/// The steps that a GGUF file may put in an order of its own.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Temperature,
    TopK,
    TopP,
    MinP,
}

impl Default for Sampling {
    /// transformers' defaults, and its order.
    fn default() -> Self {
        Self {
            order: [Stage::Temperature, Stage::TopK, Stage::TopP, Stage::MinP],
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
    /// How many of the likeliest tokens are nearly always enough to draw from.
    pub(super) fn shortlist(&self) -> usize {
        self.top_k.saturating_mul(2).max(SHORTLIST)
    }

    /// The token at `uniform`, from 0 to 1, along the probabilities of those that may be drawn.
    ///
    /// It sorts no more than the `most` likeliest. The second result says whether those were too few.
    pub(super) fn draw(
        &self,
        logits: &Tensor,
        uniform: &Tensor,
        most: usize,
    ) -> Result<[Tensor; 2]> {
        let vocabulary = logits.numel();
        let has_top_k = (1..vocabulary).contains(&self.top_k);
        // A score is the logarithm of a weight. The likeliest token's is 0, and a dropped one's -∞.
        let mut all = logits.sub(logits.max(0)?)?;
        let (mut scores, tokens) = match has_top_k || self.top_p < 1.0 {
            true => all.topk(most.min(vocabulary), 0, true)?,
            false => {
                let ids = Tensor::arange(0, vocabulary as i64, 1, DType::I64, all.device())?;
                (all.clone(), ids)
            }
        };
        for step in self.order {
            let both = |change: &dyn Fn(&Tensor) -> Result<Tensor>| -> Result<_> {
                Ok((change(&all)?, change(&scores)?))
            };
            match step {
                // A device may take a denormal for 0.
                Stage::Temperature => {
                    (all, scores) = both(&|it| it.div(self.temperature.max(f32::MIN_POSITIVE)))?;
                }
                Stage::TopK if has_top_k => {
                    let least = scores.narrow(0, self.top_k - 1, 1)?;
                    (all, scores) = both(&|it| keep(it, it.ge(&least)?))?;
                }
                Stage::TopP if self.top_p < 1.0 => {
                    let total = all.exp()?.sum(0)?;
                    scores = keep(&scores, holding(&scores.exp()?, self.top_p, &total)?)?;
                }
                Stage::MinP if self.min_p > 0.0 => {
                    (all, scores) = both(&|it| keep(it, it.ge(self.min_p.ln())?))?;
                }
                _ => {}
            }
        }
        let last = scores.narrow(0, scores.numel() - 1, 1)?;
        let is_cut = last.gt(match scores.numel() < vocabulary {
            true => f32::NEG_INFINITY,
            false => f32::INFINITY,
        })?;
        let place = place_of(&self.cut_off(scores)?.exp()?, uniform)?;
        Ok([tokens.index_select(0, &place)?, is_cut])
    }

    /// The steps that go by the entropy or by a least probability.
    fn cut_off(&self, mut scores: Tensor) -> Result<Tensor> {
        if self.typical_p < 1.0 {
            scores = keep_typical(&scores, self.typical_p)?;
        }
        if self.epsilon_cutoff > 0.0 {
            let epsilon = Tensor::full([1], self.epsilon_cutoff, DType::F32, scores.device())?;
            scores = keep_probable(&scores, &epsilon)?;
        }
        if self.eta_cutoff > 0.0 {
            let eta = entropy(&scores)?.neg()?.exp()?;
            let eta = eta.mul(self.eta_cutoff.sqrt())?.minimum(self.eta_cutoff)?;
            scores = keep_probable(&scores, &eta)?;
        }
        Ok(scores)
    }
}

fn keep(scores: &Tensor, is_kept: Tensor) -> Result<Tensor> {
    is_kept.where_cond(scores, f32::NEG_INFINITY)
}

/// Marks the fewest of the first `weights` that hold `share` of the `total`, and at least one.
fn holding(weights: &Tensor, share: f32, total: &Tensor) -> Result<Tensor> {
    let before = weights.cumsum(0)?.sub(weights)?;
    before.lt(total.mul(share)?.maximum(f32::MIN_POSITIVE)?)
}

fn entropy(scores: &Tensor) -> Result<Tensor> {
    let logarithms = scores.log_softmax(0)?;
    let terms = logarithms.exp()?.mul(logarithms.maximum(f32::MIN)?)?;
    terms.sum(0)?.neg()
}

/// Drops the tokens whose probability is below `least`, but for the likeliest.
fn keep_probable(scores: &Tensor, least: &Tensor) -> Result<Tensor> {
    let probabilities = scores.softmax(0)?;
    let least = least.minimum(probabilities.max(0)?)?;
    keep(scores, probabilities.ge(least)?)
}

/// Locally typical sampling: keeps the tokens whose surprisal is nearest the entropy.
fn keep_typical(scores: &Tensor, share: f32) -> Result<Tensor> {
    let distances = scores.log_softmax(0)?.add(entropy(scores)?)?.abs()?;
    let (sorted, order) = distances.sort(0, false)?;
    let weights = scores.exp()?.index_select(0, &order)?;
    let is_near = holding(&weights, share, &weights.sum(0)?)?;
    keep(
        scores,
        distances.le(is_near.where_cond(sorted, 0)?.max(0)?)?,
    )
}

/// Where `uniform` falls along the `weights`. It is never a weight of 0, however their sums round.
fn place_of(weights: &Tensor, uniform: &Tensor) -> Result<Tensor> {
    let totals = weights.cumsum(0)?;
    let point = totals.narrow(0, totals.numel() - 1, 1)?.mul(uniform)?;
    let rank = totals.gt(point)?.to_dtype(DType::F32)?.add(1)?;
    let rank = weights.gt(0)?.where_cond(rank, 0)?;
    rank.argmax(0)?.unsqueeze(0)
}
