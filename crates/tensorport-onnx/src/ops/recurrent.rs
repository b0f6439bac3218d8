//! RNN, GRU and LSTM, each direction of which is one call of the tensor API's layer.

use super::activation;
use super::common::{choice, dims_of, expect_dims, wrong_shape};
use crate::node::Node;
use crate::op::{Op, many};
use tensorport_runtime::{RecurrentOptions, Result, Tensor};

pub(super) const OPS: &[Op] = &[
    many("GRU", |node| {
        recurrent(node, Cell::Gru, &node.tensor(1)?, &node.tensor(2)?)
    }),
    many("LSTM", |node| {
        lstm(node, &node.tensor(1)?, &node.tensor(2)?)
    }),
    many("RNN", |node| {
        recurrent(node, Cell::Rnn, &node.tensor(1)?, &node.tensor(2)?)
    }),
];

#[derive(Clone, Copy, PartialEq)]
enum Cell {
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

pub(super) fn lstm(node: &Node, w: &Tensor, r: &Tensor) -> Result<Vec<Tensor>> {
    recurrent(node, Cell::Lstm, w, r)
}

fn recurrent(node: &Node, cell: Cell, w: &Tensor, r: &Tensor) -> Result<Vec<Tensor>> {
    let ways = [
        ("forward", &[false][..]),
        ("reverse", &[true]),
        ("bidirectional", &[false, true]),
    ];
    let (ways, gates) = (choice(node, "direction", &ways)?, cell.gates());
    // Swaps the first two axes, if the batch comes first.
    let layout = node.attribute_or("layout", false)?;
    let swapped = |x: Tensor| if layout { x.transpose(0, 1) } else { Ok(x) };
    let x = swapped(node.tensor(0)?)?;
    let ([_, batch, width], size) = (dims_of(&x)?, r.size(-1)?);
    if node.attribute_or("hidden_size", size)? != size {
        return Err(wrong_shape(r, "its last size must be `hidden_size`"));
    }
    let rows = size.saturating_mul(gates.len());
    expect_dims(w, &[ways.len().into(), rows.into(), width])?;
    expect_dims(r, &[ways.len(), rows, size].map(Into::into))?;
    let state = |input| node.optional_tensor(input)?.map(swapped).transpose();
    let (bias, lengths, states) = (
        node.optional_tensor(3)?,
        node.optional_tensor(4)?,
        [state(5)?, state(6)?],
    );
    let peepholes = node.optional_tensor(7)?;
    for state in states.iter().flatten() {
        expect_dims(state, &[ways.len().into(), batch.clone(), size.into()])?;
    }
    for (vectors, length) in [(&bias, 2 * rows), (&peepholes, 3 * size)] {
        vectors
            .iter()
            .try_for_each(|it| expect_dims(it, &[ways.len(), length].map(Into::into)))?;
    }
    let (functions, clip) = (
        activation::of_recurrent(node, &cell.default_activations().repeat(ways.len()))?,
        node.optional_attribute::<f64>("clip")?,
    );
    let clipped = |x: &Tensor| clip.map_or(Ok(x.clone()), |clip| x.clamp(-clip, clip));
    let names = node.attribute_or("activations", Vec::<&str>::new())?;
    let is_standard = clip.is_none()
        && names
            .chunks(cell.default_activations().len())
            .all(|it| it == cell.default_activations());

    let mut results = [(); 3].map(|()| Vec::new());
    for (way, (&reverse, functions)) in ways
        .iter()
        .zip(functions.chunks(cell.default_activations().len()))
        .enumerate()
    {
        let own = |all: &Option<Tensor>| all.as_ref().map(|it| it.select(0, way)).transpose();
        let (w, r) = (
            reordered(&w.select(0, way)?, gates)?,
            reordered(&r.select(0, way)?, gates)?,
        );
        let half = |bias: &Tensor, half| reordered(&bias.narrow(0, half * rows, rows)?, gates);
        let biases = own(&bias)?
            .map(|it| -> Result<[Tensor; 2]> { Ok([half(&it, 0)?, half(&it, 1)?]) })
            .transpose()?;
        let peepholes = own(&peepholes)?
            .map(|it| reordered(&it, &[0, 2, 1]))
            .transpose()?;
        let (hidden, memory) = (own(&states[0])?, own(&states[1])?);
        let gate = |x: &Tensor| functions[0](&clipped(x)?);
        let activation = |x: &Tensor| functions[usize::from(cell != Cell::Rnn)](&clipped(x)?);

        let mut options = RecurrentOptions::new()
            .reverse(reverse)
            .coupled(node.attribute_or("input_forget", false)?)
            .reset_before(!node.attribute_or("linear_before_reset", false)?);
        if !is_standard {
            let last = &*functions[functions.len() - 1];
            options = options
                .gate_activation(&gate)
                .activation(&activation)
                .cell_activation(last);
        }
        options = biases
            .iter()
            .fold(options, |options, [ih, hh]| options.biases(ih, hh));
        options = lengths.iter().fold(options, RecurrentOptions::lengths);
        options = hidden.iter().fold(options, RecurrentOptions::hidden);
        options = memory.iter().fold(options, RecurrentOptions::cell);
        options = peepholes.iter().fold(options, RecurrentOptions::peepholes);
        let outputs: Vec<_> = match cell {
            Cell::Rnn => <[_; 2]>::from(x.rnn(&w, &r, &options)?).into(),
            Cell::Gru => <[_; 2]>::from(x.gru(&w, &r, &options)?).into(),
            Cell::Lstm => <[_; 3]>::from(x.lstm(&w, &r, &options)?).into(),
        };
        results
            .iter_mut()
            .zip(outputs)
            .for_each(|(all, output)| all.push(output));
    }

    // Exporters go on to merge the directions with the hidden axis, which this order makes free.
    let y =
        Tensor::stack(&results[0], 2)?.permute(if layout { [1, 0, 2, 3] } else { [0, 2, 1, 3] });
    let states = results[1..].iter().filter(|it| !it.is_empty());
    [y].into_iter()
        .chain(states.map(|it| swapped(Tensor::stack(it, 0)?)))
        .collect()
}
