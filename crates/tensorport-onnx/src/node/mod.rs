//! What an op's import sees of its node.

mod attribute;
mod definition;
mod strict;

pub use attribute::FromAttribute;
pub(crate) use definition::{Definition, Input, load};

use crate::file::ElementType;
use crate::value::{Host, Number, Operand, invalid, sizes};
use std::fmt;
use std::sync::Arc;
use tensorport_runtime::{DType, Device, Dims, Error, Result, Scalar, SymInt, Tensor, untraced};

/// A node of a model, with its inputs' values.
///
/// An op is a function from this to the node's outputs, written with ordinary tensor ops. It is
/// usually traced, so it should keep sizes symbolic. If it reads a traced tensor on the host, as
/// [`ints`](Self::ints) and [`Tensor::to_vec`] may, it is called again with real ones at each run.
pub struct Node<'a> {
    definition: &'a Definition,
    inputs: Vec<Option<Operand>>,
    device: &'a Device,
    /// Whether it is called at each run, between two segments.
    pub(crate) is_eager: bool,
}

impl<'a> Node<'a> {
    pub(crate) fn new(
        definition: &'a Definition,
        inputs: Vec<Option<Operand>>,
        device: &'a Device,
    ) -> Self {
        Self {
            definition,
            inputs,
            device,
            is_eager: false,
        }
    }

    /// The op's name.
    pub fn op_type(&self) -> &'a str {
        &self.definition.op_type
    }

    /// The version of the op's domain that the model imports.
    pub fn opset(&self) -> i64 {
        self.definition.opset
    }

    /// The model's device, where the inputs are and the outputs belong.
    pub fn device(&self) -> &'a Device {
        self.device
    }

    /// An error that says why the node cannot run. The model adds the node's name.
    pub fn invalid(&self, reason: impl ToString) -> Error {
        invalid(reason)
    }

    /// The number of outputs, with those that are left out before the last.
    pub fn output_count(&self) -> usize {
        self.definition.outputs.len()
    }

    /// Whether anything reads this output. If not, any tensor may stand in for it, and none need
    /// be given after the last that is wanted.
    pub fn wants(&self, output: usize) -> bool {
        matches!(self.definition.outputs.get(output), Some(Some(_)))
    }

    /// The number of inputs, with those that are left out before the last.
    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    /// Whether an optional input is given.
    pub fn has_input(&self, input: usize) -> bool {
        !matches!(
            self.definition.inputs.get(input),
            None | Some(Input::Absent)
        )
    }

    /// Whether an input is the same at every run.
    pub fn is_constant(&self, input: usize) -> bool {
        matches!(self.definition.inputs.get(input), Some(Input::Constant(_)))
    }

    /// An input, as a tensor on the device.
    pub fn tensor(&self, input: usize) -> Result<Tensor> {
        self.operand(input)?.tensor(self.device)
    }

    /// [`tensor`](Self::tensor), if the input is given.
    pub fn optional_tensor(&self, input: usize) -> Result<Option<Tensor>> {
        self.has_input(input)
            .then(|| self.tensor(input))
            .transpose()
    }

    /// Every input, as a tensor.
    pub fn tensors(&self) -> Result<Vec<Tensor>> {
        (0..self.input_count())
            .map(|input| self.tensor(input))
            .collect()
    }

    /// An input's dtype.
    pub fn dtype(&self, input: usize) -> Result<DType> {
        self.operand(input)?.dtype()
    }

    /// The dims that an input has. [`dims`](Self::dims) gives those that it holds.
    pub fn dims_of(&self, input: usize) -> Result<Dims> {
        self.operand(input)?.dims()
    }

    /// An input's one element, if the host knows it without a read. The input may have any rank.
    /// Passing that on in place of a tensor lets `compile` see it.
    pub fn scalar(&self, input: usize) -> Option<Scalar> {
        match self.host(input)?.elements() {
            [element] => element.known(),
            _ => None,
        }
    }

    /// Reads an input's elements on the host, as integers.
    pub fn ints(&self, input: usize) -> Result<Vec<i64>> {
        self.read(input, |it| Ok(it.scalar()?.get()))
    }

    /// [`ints`](Self::ints), if the input is given.
    pub fn optional_ints(&self, input: usize) -> Result<Option<Vec<i64>>> {
        self.has_input(input).then(|| self.ints(input)).transpose()
    }

    /// A list that is an attribute in older opsets and an input in newer ones, such as `axes`.
    pub fn ints_or_attribute(&self, input: usize, name: &str) -> Result<Option<Vec<i64>>> {
        match self.has_input(input) {
            true => self.ints(input).map(Some),
            false => self.optional_attribute(name),
        }
    }

    /// Reads an input that has one element, as an integer.
    pub fn int(&self, input: usize) -> Result<i64> {
        Ok(self.number(input)?.scalar()?.get())
    }

    /// Reads an input's elements on the host, as floats.
    pub fn floats(&self, input: usize) -> Result<Vec<f64>> {
        self.read(input, |it| Ok(it.scalar()?.get()))
    }

    /// Reads an input that has one element, as a float.
    pub fn float(&self, input: usize) -> Result<f64> {
        Ok(self.number(input)?.scalar()?.get())
    }

    /// [`ints`](Self::ints), which keeps the symbols of any that follow from sizes.
    pub fn symbolic_ints(&self, input: usize) -> Result<Vec<SymInt>> {
        self.read(input, |it| Ok(it.int()))
    }

    /// Reads an input's elements as sizes, with their symbols. A negative one is an error.
    pub fn dims(&self, input: usize) -> Result<Dims> {
        Ok(self.read(input, |it| sizes::dim(&it.int()))?.into())
    }

    /// What `prepare` makes of these inputs, such as weights in another order.
    ///
    /// If those of them that are given are all constant, it runs once for the model, and the node
    /// then lets go of them. So nothing but `prepare` may read them, or ask for their dims.
    pub fn prepared<T: Clone + Send + Sync + 'static>(
        &self,
        inputs: &[usize],
        prepare: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if (inputs.iter()).any(|&it| self.has_input(it) && !self.is_constant(it)) {
            return prepare();
        }
        let known = self.definition.prepared.lock().get(inputs).cloned();
        if let Some(known) = known.as_ref().and_then(|it| it.downcast_ref::<T>()) {
            return Ok(known.clone());
        }
        let result = untraced(prepare)?;
        let prepared = &self.definition.prepared;
        prepared
            .lock()
            .insert(inputs.into(), Arc::new(result.clone()));
        for &input in inputs {
            if let Some(Input::Constant(value)) = self.definition.inputs.get(input) {
                value.lock().take();
            }
        }
        Ok(result)
    }

    /// An input's type in the file, which tells a 4-bit integer from the byte that holds it.
    #[doc(hidden)]
    pub fn element_type(&self, input: usize) -> Result<ElementType> {
        match self.definition.declared_types.get(input) {
            Some(&Some(declared)) => Ok(declared),
            _ => self.dtype(input).map(ElementType::of),
        }
    }

    pub(crate) fn operand(&self, input: usize) -> Result<&Operand> {
        let operand = self.inputs.get(input).and_then(Option::as_ref);
        operand.ok_or_else(|| missing(input))
    }

    /// The input itself, which can be changed in place if no later node reads it.
    pub(crate) fn take(&mut self, input: usize) -> Result<Operand> {
        let operand = self.inputs.get_mut(input).and_then(Option::take);
        operand.ok_or_else(|| missing(input))
    }

    pub(crate) fn host(&self, input: usize) -> Option<&Host> {
        match self.inputs.get(input)? {
            Some(Operand::Host(host)) => Some(host),
            _ => None,
        }
    }

    /// Reads an input that has one element.
    pub(crate) fn number(&self, input: usize) -> Result<Number> {
        match <[_; 1]>::try_from(self.operand(input)?.read()?) {
            Ok([number]) => Ok(number),
            Err(all) => Err(invalid(format!(
                "input {input} has {} elements, not 1",
                all.len()
            ))),
        }
    }

    fn read<T>(&self, input: usize, convert: fn(&Number) -> Result<T>) -> Result<Vec<T>> {
        self.operand(input)?.read()?.iter().map(convert).collect()
    }
}

fn missing(input: usize) -> Error {
    invalid(format!("input {input} is missing"))
}

impl fmt::Debug for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.definition.label)
    }
}
