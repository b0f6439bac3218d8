//! The feed-forward block: plain, gated, or a mixture of gated experts.

use crate::layers::{Activation, Linear, exactly};
use crate::llama::config;
use crate::llama::part::Part::*;
use crate::llama::store::Store;
use crate::{Matrix, Result};
use tensorport_runtime::{self as runtime, QuantizedTensor, Tensor};

pub(super) struct FeedForward {
    activation: Activation,
    kind: Kind,
}

enum Kind {
    Plain {
        up: Linear,
        down: Linear,
    },
    Gated {
        gate_and_up: Box<Pair<Linear>>,
        down: Linear,
    },
    Mixture(Mixture),
}

/// The gate and the up projection.
enum Pair<T> {
    Apart([T; 2]),
    /// One layer, whose outputs are the gate's and then the other's.
    Joined(T),
}

struct Mixture {
    /// It is at least f32, since a near tie that rounding decides sends a token to another expert.
    router: Tensor,
    used: usize,
    normalised: bool,
    gate_and_up: Pair<Matrix>,
    down: Matrix,
}

impl FeedForward {
    pub(super) fn forward(&self, x: &Tensor) -> runtime::Result<Tensor> {
        match &self.kind {
            Kind::Plain { up, down } => down.forward(&up.activated(x, self.activation)?),
            Kind::Gated { gate_and_up, down } => {
                down.forward(&gate_and_up.gated(self.activation, |layer| layer.forward(x))?)
            }
            Kind::Mixture(mixture) => mixture
                .forward(&x.squeeze(0)?, self.activation)?
                .unsqueeze(0),
        }
    }

    pub(super) fn load(store: Store<'_>, layer: usize) -> Result<Self> {
        let kind = match store.config.experts_of(layer) {
            Some(experts) => Kind::Mixture(Mixture::load(store, experts)?),
            None if store.among(&[Gate, GateUp]).next().is_some() => Kind::Gated {
                gate_and_up: load_gate_and_up(store)?.into(),
                down: store.linear(Down)?,
            },
            None => Kind::Plain {
                up: store.linear(Up)?,
                down: store.linear(Down)?,
            },
        };
        let activation = store.config.activation;
        Ok(Self { activation, kind })
    }
}

impl<T> Pair<T> {
    /// A gated linear unit, where `project` applies a layer.
    fn gated(
        &self,
        activation: Activation,
        project: impl Fn(&T) -> runtime::Result<Tensor>,
    ) -> runtime::Result<Tensor> {
        let [gate, up] = match self {
            Self::Apart([gate, up]) => [project(gate)?, project(up)?],
            Self::Joined(both) => exactly(project(both)?.chunk(2, -1)?)?,
        };
        activation.apply(&gate)?.mul(up)
    }
}

impl Mixture {
    /// From `[tokens, width]`. The experts are chosen on the device, so nothing waits for it.
    fn forward(&self, x: &Tensor, activation: Activation) -> runtime::Result<Tensor> {
        let scores = x
            .to_dtype(self.router.dtype())?
            .linear(&self.router, None)?;
        let (shares, experts) = if self.normalised {
            let (best, experts) = scores.topk(self.used, -1, true)?;
            (best.softmax(-1)?, experts)
        } else {
            scores.softmax(-1)?.topk(self.used, -1, true)?
        };
        let for_each_expert = x.unsqueeze(1)?;
        let project = |stack: &Matrix| stack.expert_linear(&for_each_expert, &experts);
        let hidden = self.gate_and_up.gated(activation, project)?;
        let outputs = self.down.expert_linear(&hidden, &experts)?;
        let weighted = outputs
            .to_dtype(shares.dtype())?
            .mul(shares.unsqueeze(-1)?)?;
        weighted.sum(1)?.to_dtype(x.dtype())
    }

    fn load(store: Store<'_>, experts: &config::Experts) -> Result<Self> {
        let gate_and_up = if store.parts().contains(&ExpertsGateUp) {
            Pair::Joined(store.matrix(ExpertsGateUp)?)
        } else {
            let (gate, up) = (store.matrix(ExpertsGate)?, store.matrix(ExpertsUp)?);
            match store.prefers_joined() && gate.is_like(&up) {
                true => Pair::Joined(Matrix::cat(&[&gate, &up], 1)?),
                false => Pair::Apart([gate, up]),
            }
        };
        let (name, shape) = (store.name(Router, "weight"), Router.shape(store.config));
        Ok(Self {
            router: store
                .weights
                .get_as(&name, &shape, store.weights.dtype().compute_dtype())?,
            used: experts.used,
            normalised: experts.normalised,
            gate_and_up,
            down: store.matrix(ExpertsDown)?,
        })
    }
}

/// A GPU runs a gated unit in one kernel. It reads floats fastest as one weight, and quantised
/// blocks as two, each of which it repacks whole.
fn load_gate_and_up(store: Store<'_>) -> Result<Pair<Linear>> {
    if !store.parts().contains(&GateUp) {
        let both = [store.linear(Gate)?, store.linear(Up)?];
        let are_floats = both[0].weight().format().is_none() && both[0].is_like(&both[1]);
        return Ok(match store.prefers_joined() && are_floats {
            true => Pair::Joined(Linear::joined(&both)?),
            false => Pair::Apart(both),
        });
    }
    let both = store.linear(GateUp)?;
    match both.weight() {
        Matrix::Quantized(blocks) if store.prefers_joined() && !store.has_bias(GateUp) => {
            let rows = store.config.sizes.feed_forward;
            let half = |start| -> Result<Linear> {
                let bytes = blocks.bytes().narrow(0, start, rows)?.copy()?;
                Ok(Linear::new(
                    QuantizedTensor::new(bytes, blocks.format())?,
                    None,
                ))
            };
            Ok(Pair::Apart([half(0)?, half(rows)?]))
        }
        _ => Ok(Pair::Joined(both)),
    }
}
