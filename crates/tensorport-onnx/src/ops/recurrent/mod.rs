//! RNN, GRU and LSTM, each direction of which is one call of the tensor API's layer.

mod layer;

pub(super) use layer::Cell;

use super::activation;
use super::common::{choice, dims_of, expect_dims, wrong_shape};
use crate::node::Node;
use crate::op::{Op, many};
use layer::{Chunked, Layer, Sequences};
use tensorport_runtime::{Result, Tensor};

pub(super) const OPS: &[Op] = &[
    many("GRU", |node| import(node, Cell::Gru)).reads_sizes(),
    many("LSTM", |node| import(node, Cell::Lstm)).reads_sizes(),
    many("RNN", |node| import(node, Cell::Rnn)).reads_sizes(),
];

/// The inputs that belong to the sequences: `X`, their lengths, and their first states.
const SEQUENCE_INPUTS: [usize; 4] = [0, 4, 5, 6];

impl Cell {
    /// ONNX's number for each gate, in PyTorch's order.
    fn gates(self) -> &'static [usize] {
        match self {
            Self::Rnn => &[0],
            Self::Gru => &[1, 0, 2],
            Self::Lstm => &[0, 2, 3, 1],
        }
    }

    fn default_activations(self) -> &'static [&'static str] {
        match self {
            Self::Rnn => &["Tanh"],
            Self::Gru => &["Sigmoid", "Tanh"],
            Self::Lstm => &["Sigmoid", "Tanh", "Tanh"],
        }
    }
}

/// The equal parts of the first axis, in `order`.
fn reordered(x: &Tensor, order: &[usize]) -> Result<Tensor> {
    let size = x.size(0)? / order.len();
    let parts = order.iter().map(|&part| x.narrow(0, part * size, size));
    Tensor::cat(&parts.collect::<Result<Vec<_>>>()?, 0)
}

/// `W` and `R` of each direction, with their gates in PyTorch's order.
pub(super) type Weights = Vec<[Tensor; 2]>;

pub(super) fn weights(cell: Cell, w: &Tensor, r: &Tensor) -> Result<Weights> {
    let ([directions, rows, _], size) = (dims_of(w)?, r.dim(-1)?);
    expect_dims(r, &[directions.clone(), rows, size.clone()])?;
    expect_dims(r, &[directions, &size * &cell.gates().len().into(), size])?;
    let pairs = w.unbind(0)?.into_iter().zip(r.unbind(0)?);
    pairs
        .map(|(w, r)| Ok([reordered(&w, cell.gates())?, reordered(&r, cell.gates())?]))
        .collect()
}

fn import(node: &Node, cell: Cell) -> Result<Vec<Tensor>> {
    let weights = node.prepared(&[1, 2], || {
        weights(cell, &node.tensor(1)?, &node.tensor(2)?)
    })?;
    recurrent(node, cell, &weights)
}

pub(super) fn recurrent(node: &Node, cell: Cell, weights: &Weights) -> Result<Vec<Tensor>> {
    let ways = [
        ("forward", &[false][..]),
        ("reverse", &[true]),
        ("bidirectional", &[false, true]),
    ];
    let ways = choice(node, "direction", &ways)?;
    if weights.len() != ways.len() {
        return Err(node.invalid(format!("its weights must be for {} directions", ways.len())));
    }
    let direction = |(number, &reverse)| Direction {
        node,
        cell,
        number,
        count: ways.len(),
        reverse,
    };
    let directions = Vec::from_iter(ways.iter().enumerate().map(direction));
    let sequences = directions.iter().map(Direction::sequences);
    let sequences = sequences.collect::<Result<Vec<_>>>()?;
    let layers = || {
        directions
            .iter()
            .zip(weights)
            .map(|(it, own)| it.layer(own))
    };
    let is_fixed =
        |at| SEQUENCE_INPUTS.contains(&at) || node.is_constant(at) || !node.has_input(at);
    let x = &sequences[0].x;
    let outputs: Result<Vec<_>> =
        if node.is_eager && (0..node.input_count()).all(is_fixed) && x.rank() == 3 && x.numel() > 0
        {
            let chunked = node.prepared(&[], || {
                let both = layers().zip(&sequences);
                both.map(|(layer, like)| Chunked::new(layer?, like))
                    .collect::<Result<Vec<_>>>()
            })?;
            chunked
                .iter()
                .zip(&sequences)
                .map(|(layer, it)| layer.run(it))
                .collect()
        } else {
            layers()
                .zip(&sequences)
                .map(|(layer, it)| layer?.unrolled(it))
                .collect()
        };
    let mut results = [(); 3].map(|()| Vec::new());
    for outputs in outputs? {
        (results.iter_mut().zip(outputs)).for_each(|(all, output)| all.push(output));
    }

    // Exporters go on to merge the directions with the hidden axis, which this order makes free.
    let y = swap_for_layout(node, Tensor::stack(&results[0], 2)?)?;
    let y = if node.attribute_or("layout", false)? {
        Ok(y)
    } else {
        y.transpose(1, 2)
    };
    let states = results[1..].iter().filter(|it| !it.is_empty());
    let states = states.map(|it| last_state(node, it));
    [y].into_iter().chain(states).collect()
}

/// The last state of each direction. As in ONNX Runtime, that of an empty sequence is zeros.
fn last_state(node: &Node, directions: &[Tensor]) -> Result<Tensor> {
    let mut state = Tensor::stack(directions, 0)?;
    if let Some(lengths) = node.optional_tensor(4)? {
        state = state.masked_fill(&lengths.eq(0)?.unsqueeze(1)?, 0)?;
    }
    swap_for_layout(node, state)
}

/// Swaps the first two axes, if the node has the batch first.
fn swap_for_layout(node: &Node, x: Tensor) -> Result<Tensor> {
    if node.attribute_or("layout", false)? {
        x.transpose(0, 1)
    } else {
        Ok(x)
    }
}

/// One of a node's `count` directions.
struct Direction<'a> {
    node: &'a Node<'a>,
    cell: Cell,
    number: usize,
    count: usize,
    reverse: bool,
}

impl Direction<'_> {
    /// Its row of an optional input that has `parts` runs of `size`, which it puts in that order.
    fn vector(&self, input: usize, parts: &[usize], size: usize) -> Result<Option<Tensor>> {
        let own = |all: Tensor| {
            expect_dims(&all, &[self.count.into(), (parts.len() * size).into()])?;
            reordered(&all.select(0, self.number)?, parts)
        };
        self.node.optional_tensor(input)?.map(own).transpose()
    }

    fn initial_state(&self, input: usize) -> Result<Option<Tensor>> {
        let own = |all| match swap_for_layout(self.node, all)? {
            all if all.size(0)? == self.count => all.select(0, self.number),
            all => Err(wrong_shape(
                &all,
                format!("it must be for {} directions", self.count),
            )),
        };
        self.node.optional_tensor(input)?.map(own).transpose()
    }

    fn sequences(&self) -> Result<Sequences> {
        Ok(Sequences {
            x: swap_for_layout(self.node, self.node.tensor(0)?)?,
            states: [self.initial_state(5)?, self.initial_state(6)?],
            lengths: self.node.optional_tensor(4)?,
        })
    }

    fn layer(&self, weights: &[Tensor; 2]) -> Result<Layer> {
        let (node, cell, size) = (self.node, self.cell, weights[1].size(1)?);
        if node.attribute_or("hidden_size", size)? != size {
            return Err(wrong_shape(
                &weights[1],
                "its last size must be `hidden_size`",
            ));
        }
        let (gates, defaults) = (cell.gates(), cell.default_activations());
        let second = gates.iter().map(|gate| gates.len() + gate);
        let both = Vec::from_iter(gates.iter().copied().chain(second));

        let all = activation::of_recurrent(node, &defaults.repeat(self.count))?.into_iter();
        let functions = all.skip(self.number * defaults.len()).take(defaults.len());
        let clip = node.optional_attribute::<f64>("clip")?;
        let names = node.attribute_or("activations", Vec::<&str>::new())?;
        let is_custom = clip.is_some() || names.chunks(defaults.len()).any(|it| it != defaults);
        Ok(Layer {
            cell,
            weights: weights.clone(),
            biases: self.vector(3, &both, size)?,
            peepholes: self.vector(7, &[0, 2, 1], size)?,
            reverse: self.reverse,
            coupled: node.attribute_or("input_forget", false)?,
            reset_before: cell == Cell::Gru && !node.attribute_or("linear_before_reset", false)?,
            functions: is_custom.then(|| (functions.collect(), clip)),
        })
    }
}
