//! RNN, GRU and LSTM, each direction of which is one call of the tensor API's layer.

use super::activation::{self, Function};
use super::common::{choice, dims_of, expect_dims, wrong_shape};
use crate::node::Node;
use crate::op::{Op, many};
use tensorport_runtime::{RecurrentOptions, Result, Tensor};

pub(super) const OPS: &[Op] = &[
    many("GRU", |node| import(node, Cell::Gru)),
    many("LSTM", |node| import(node, Cell::Lstm)),
    many("RNN", |node| import(node, Cell::Rnn)),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cell {
    Rnn,
    Gru,
    Lstm,
}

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
    let defaults = cell.default_activations();
    let functions = activation::of_recurrent(node, &defaults.repeat(ways.len()))?;
    let mut results = [(); 3].map(|()| Vec::new());
    for (number, functions) in functions
        .chunks(defaults.len())
        .take(ways.len())
        .enumerate()
    {
        let direction = Direction {
            node,
            cell,
            number,
            count: ways.len(),
            reverse: ways[number],
        };
        let outputs = direction.run(&weights[number], functions)?;
        results
            .iter_mut()
            .zip(outputs)
            .for_each(|(all, output)| all.push(output));
    }

    // Exporters go on to merge the directions with the hidden axis, which this order makes free.
    let y = swap_for_layout(node, Tensor::stack(&results[0], 2)?)?;
    let y = if node.attribute_or("layout", false)? {
        Ok(y)
    } else {
        y.transpose(1, 2)
    };
    let states = results[1..].iter().filter(|it| !it.is_empty());
    let states = states.map(|it| swap_for_layout(node, Tensor::stack(it, 0)?));
    [y].into_iter().chain(states).collect()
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

    /// Each step's hidden state, and the last states.
    fn run(&self, [w, r]: &[Tensor; 2], functions: &[Function]) -> Result<Vec<Tensor>> {
        let (node, gates, size) = (self.node, self.cell.gates(), r.size(1)?);
        if node.attribute_or("hidden_size", size)? != size {
            return Err(wrong_shape(r, "its last size must be `hidden_size`"));
        }
        let both = Vec::from_iter(
            [0, gates.len()]
                .iter()
                .flat_map(|first| gates.iter().map(move |gate| first + gate)),
        );
        let biases = self
            .vector(3, &both, size)?
            .map(|it| it.chunk(2, 0))
            .transpose()?;
        let (lengths, peepholes) = (node.optional_tensor(4)?, self.vector(7, &[0, 2, 1], size)?);
        let (hidden, cell) = (self.initial_state(5)?, self.initial_state(6)?);
        let mut options = RecurrentOptions::new()
            .reverse(self.reverse)
            .coupled(node.attribute_or("input_forget", false)?)
            .reset_before(
                self.cell == Cell::Gru && !node.attribute_or("linear_before_reset", false)?,
            );
        options = (biases.iter()).fold(options, |options, it| options.biases(&it[0], &it[1]));
        options = lengths.iter().fold(options, RecurrentOptions::lengths);
        options = hidden.iter().fold(options, RecurrentOptions::hidden);
        options = cell.iter().fold(options, RecurrentOptions::cell);
        options = peepholes.iter().fold(options, RecurrentOptions::peepholes);

        let (clip, defaults) = (
            node.optional_attribute::<f64>("clip")?,
            self.cell.default_activations(),
        );
        let clipped = |x: &Tensor| clip.map_or(Ok(x.clone()), |clip| x.clamp(-clip, clip));
        let gate = |x: &Tensor| functions[0](&clipped(x)?);
        let candidate = |x: &Tensor| functions[usize::from(self.cell != Cell::Rnn)](&clipped(x)?);
        let names = node.attribute_or("activations", Vec::<&str>::new())?;
        if clip.is_some() || names.chunks(defaults.len()).any(|names| names != defaults) {
            options = options.gate_activation(&gate).activation(&candidate);
            options = options.cell_activation(&*functions[functions.len() - 1]);
        }

        let x = swap_for_layout(node, node.tensor(0)?)?;
        Ok(match self.cell {
            Cell::Rnn => <[_; 2]>::from(x.rnn(w, r, &options)?).into(),
            Cell::Gru => <[_; 2]>::from(x.gru(w, r, &options)?).into(),
            Cell::Lstm => <[_; 3]>::from(x.lstm(w, r, &options)?).into(),
        })
    }
}
