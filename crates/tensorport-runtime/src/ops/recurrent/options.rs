//! The settings that the recurrent layers share.

use crate::{Result, Tensor};

/// An element-wise function in a recurrent cell, such as `&Tensor::relu`.
pub type GateFunction<'a> = &'a dyn Fn(&Tensor) -> Result<Tensor>;

/// The settings of [`Tensor::lstm`], [`Tensor::gru`] and [`Tensor::rnn`], which each run one layer in
/// one direction. The defaults are PyTorch's, and the others are those that ONNX has.
///
/// ```
/// # use tensorport_ndarray as _;
/// use tensorport_runtime::{DType, Device, RecurrentOptions, Tensor};
///
/// let device = Device::auto()?;
/// let x = Tensor::ones([3, 1, 1], DType::F32, &device)?;
/// let weight = Tensor::ones([1, 1], DType::F32, &device)?;
/// let options = RecurrentOptions::new().activation(&Tensor::relu).reverse(true);
/// let (outputs, _last) = x.rnn(&weight, &weight, &options)?;
/// assert_eq!(outputs.to_vec::<f32>()?, [3., 2., 1.]);
/// # Ok::<(), tensorport_runtime::Error>(())
/// ```
#[derive(Clone, Copy, Default, derive_setters::Setters)]
#[setters(strip_option)]
pub struct RecurrentOptions<'a> {
    #[setters(skip)]
    pub(super) biases: Option<[&'a Tensor; 2]>,
    /// The hidden state `[batch, hidden]` to start from.
    pub(super) hidden: Option<&'a Tensor>,
    /// The cell state `[batch, hidden]` that an LSTM starts from.
    pub(super) cell: Option<&'a Tensor>,
    /// How many steps of each sequence are valid, as integers `[batch]`. The others give zeros, and
    /// leave the states as they are.
    pub(super) lengths: Option<&'a Tensor>,
    /// Whether to run from the last valid step to the first. Each output stays beside its input.
    pub(super) reverse: bool,
    /// What the gates go through, in place of the sigmoid.
    gate_activation: Option<GateFunction<'a>>,
    /// What the candidate state goes through, in place of `tanh`.
    activation: Option<GateFunction<'a>>,
    /// What an LSTM's cell state goes through on its way out, in place of `tanh`.
    cell_activation: Option<GateFunction<'a>>,
    /// The weights `[3 × hidden]` by which an LSTM's input, forget and output gates see its cell state.
    pub(super) peepholes: Option<&'a Tensor>,
    /// Whether an LSTM's forget gate is 1 less its input gate.
    pub(super) coupled: bool,
    /// Whether a GRU resets its hidden state before `weight_hh`, as in the first paper, and not after.
    pub(super) reset_before: bool,
}

impl<'a> RecurrentOptions<'a> {
    /// Forwards through every step, with no bias, from states of zeros.
    pub fn new() -> Self {
        Self::default()
    }

    /// The biases that go with `weight_ih` and `weight_hh`.
    pub fn biases(self, bias_ih: &'a Tensor, bias_hh: &'a Tensor) -> Self {
        Self {
            biases: Some([bias_ih, bias_hh]),
            ..self
        }
    }

    /// Whether the cell is PyTorch's, whose arithmetic is written as formulas. Those make a step
    /// several times quicker to run eagerly, or to trace, than its separate ops do.
    pub(super) fn is_standard(&self) -> bool {
        let functions = [self.gate_activation, self.activation, self.cell_activation];
        functions.iter().all(Option::is_none)
            && self.peepholes.is_none()
            && !self.coupled
            && !self.reset_before
    }

    /// The functions of the gates, of the candidate state and of the cell state.
    pub(super) fn functions(&self) -> [GateFunction<'a>; 3] {
        [
            self.gate_activation.unwrap_or(&Tensor::sigmoid),
            self.activation.unwrap_or(&Tensor::tanh),
            self.cell_activation.unwrap_or(&Tensor::tanh),
        ]
    }
}
