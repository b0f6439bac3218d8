//! One direction of a recurrent node, and how it runs at any length from a few plans.

use crate::ops::activation::Function;
use crate::ops::common::widened;
use tensorport_runtime::{Compiled, RecurrentOptions, Result, Tensor, TensorFact, compile};

/// The longest chunk has 2 to this power steps.
const DOUBLINGS: u32 = 5;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::ops) enum Cell {
    Rnn,
    Gru,
    Lstm,
}

/// All that is the same at every step, and for every sequence.
pub(super) struct Layer {
    pub cell: Cell,
    pub weights: [Tensor; 2],
    /// That of each weight, side by side.
    pub biases: Option<Tensor>,
    pub peepholes: Option<Tensor>,
    pub reverse: bool,
    pub coupled: bool,
    pub reset_before: bool,
    /// The activations and their clip, unless they are the defaults.
    pub functions: Option<(Vec<Function>, Option<f64>)>,
}

pub(super) struct Sequences {
    /// `[steps, batch, in]`.
    pub x: Tensor,
    /// The hidden state and the cell state to start from.
    pub states: [Option<Tensor>; 2],
    pub lengths: Option<Tensor>,
}

impl Layer {
    /// Each step's hidden state, and the last states.
    pub fn unrolled(&self, sequences: &Sequences) -> Result<Vec<Tensor>> {
        let Sequences { x, states, lengths } = sequences;
        let biases = self.biases.as_ref().map(|it| it.chunk(2, 0)).transpose()?;
        let mut options = RecurrentOptions::new()
            .reverse(self.reverse)
            .coupled(self.coupled)
            .reset_before(self.reset_before);
        options = (biases.iter()).fold(options, |options, it| options.biases(&it[0], &it[1]));
        options = lengths.iter().fold(options, RecurrentOptions::lengths);
        options = states[0].iter().fold(options, RecurrentOptions::hidden);
        options = states[1].iter().fold(options, RecurrentOptions::cell);
        options = (self.peepholes.iter()).fold(options, RecurrentOptions::peepholes);

        let (gate, candidate);
        if let Some((functions, clip)) = &self.functions {
            let clipped = |number: usize| {
                move |x: &Tensor| match *clip {
                    Some(clip) => functions[number](&x.clamp(-clip, clip)?),
                    None => functions[number](x),
                }
            };
            (gate, candidate) = (clipped(0), clipped(usize::from(self.cell != Cell::Rnn)));
            options = options.gate_activation(&gate).activation(&candidate);
            options = options.cell_activation(&*functions[functions.len() - 1]);
        }
        let [w, r] = &self.weights;
        Ok(match self.cell {
            Cell::Rnn => <[_; 2]>::from(x.rnn(w, r, &options)?).into(),
            Cell::Gru => <[_; 2]>::from(x.gru(w, r, &options)?).into(),
            Cell::Lstm => <[_; 3]>::from(x.lstm(w, r, &options)?).into(),
        })
    }
}

/// A layer that is unrolled for 1, 2, 4 and so on steps, of which any length is a sum.
#[derive(Clone)]
pub(super) struct Chunked {
    /// From the steps, the states and any lengths, to the outputs and the next states.
    chunk: Compiled,
    /// The size of each state.
    states: Vec<usize>,
    reverse: bool,
}

impl Chunked {
    /// It makes the plans for sequences like these.
    pub fn new(mut layer: Layer, like: &Sequences) -> Result<Self> {
        // The states of halves stay in f32 from chunk to chunk, as they do from step to step.
        let vectors = layer.biases.iter_mut().chain(&mut layer.peepholes);
        for tensor in layer.weights.iter_mut().chain(vectors) {
            *tensor = widened(tensor)?;
        }
        let (count, reverse) = (1 + usize::from(layer.cell == Cell::Lstm), layer.reverse);
        let states = vec![layer.weights[1].size(1)?; count];
        let chunk = compile(move |inputs| {
            layer.unrolled(&Sequences {
                x: inputs[0].clone(),
                states: [0, 1].map(|at| (at < count).then(|| inputs[1 + at].clone())),
                lengths: inputs.get(1 + count).cloned(),
            })
        });
        let mut this = Self {
            chunk,
            states,
            reverse,
        };
        let mut inputs = this.inputs(like)?;
        let fact = |(at, input): (usize, &Tensor)| {
            let mut dims = input.dims();
            let names = if at == 0 {
                &["steps", "batch"][..]
            } else {
                &["batch"]
            };
            for (dim, name) in dims.iter_mut().zip(names) {
                *dim = name.parse()?;
            }
            Ok(TensorFact::new(dims, input.dtype()))
        };
        let facts: Vec<_> = inputs.iter().enumerate().map(fact).collect::<Result<_>>()?;
        this.chunk = this.chunk.with_input_facts(facts)?;
        let (step, mut shape) = (inputs[0].narrow(0, 0, 1)?, inputs[0].shape().to_vec());
        for doublings in 0..=DOUBLINGS {
            shape[0] = 1 << doublings;
            inputs[0] = step.broadcast_to(&shape)?;
            this.chunk.plan(&inputs)?;
        }
        Ok(this)
    }

    /// What a chunk would take, if it had all the steps.
    fn inputs(&self, Sequences { x, states, lengths }: &Sequences) -> Result<Vec<Tensor>> {
        let mut inputs = vec![widened(x)?];
        for (state, &size) in states.iter().zip(&self.states) {
            let zeros = || Tensor::zeros([x.size(1)?, size], inputs[0].dtype(), x.device());
            inputs.push(state.as_ref().map_or_else(zeros, widened)?);
        }
        inputs.extend(lengths.clone());
        Ok(inputs)
    }

    /// What [`Layer::unrolled`] gives, for at least one step.
    pub fn run(&self, sequences: &Sequences) -> Result<Vec<Tensor>> {
        let mut states = self.inputs(sequences)?;
        let x = states.remove(0);
        states.truncate(self.states.len());
        let (mut outputs, mut left) = (Vec::new(), x.size(0)?);
        while left > 0 {
            let count = 1 << left.ilog2().min(DOUBLINGS);
            let start = if self.reverse {
                left - count
            } else {
                x.size(0)? - left
            };
            let lengths = sequences.lengths.as_ref().map(|it| it.sub(start as i64));
            let inputs = [x.narrow(0, start, count)?].into_iter().chain(states);
            states = self.chunk.call(inputs.chain(lengths.transpose()?))?;
            outputs.push(states.remove(0));
            left -= count;
        }
        if self.reverse {
            outputs.reverse();
        }
        let results = [Tensor::cat(&outputs, 0)?].into_iter().chain(states);
        results.map(|it| it.to_dtype(sequences.x.dtype())).collect()
    }
}
