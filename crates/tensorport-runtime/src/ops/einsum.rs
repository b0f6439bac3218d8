//! Einstein summation, as a chain of batched matmuls.

use crate::graph::View;
use crate::op_error::{invalid_argument, invalid_shape};
use crate::tensor::DTypes;
use crate::{Dim, ReduceOp, Result, Tensor};
use std::borrow::Borrow;
use std::collections::{BTreeMap, VecDeque};

/// The name of an axis. The order is that of an output which the equation leaves out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// One of the axes of `...`, by its negative distance from their end.
    Ellipsis(isize),
    Letter(char),
}

/// A tensor, with a label for each axis.
struct Term {
    tensor: Tensor,
    labels: Vec<Label>,
}

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// The sum of products that `equation` spells, such as `"bij,bjk->bik"`, in the operands' dtype.
    ///
    /// A letter twice in one operand takes a diagonal, `...` stands for any axes, and axes of size 1
    /// broadcast. Without `->`, the result has `...` and then, in alphabetical order, the letters that
    /// appear once. Operands are multiplied in pairs from the left, each with the next that shares a label.
    ///
    /// ```
    /// # use {tensorport_ndarray as _, tensorport_runtime::*};
    /// # let device = Device::auto()?;
    /// let x = Tensor::from_slice(&[1f32, 2., 3., 4.], [2, 2], &device)?;
    /// assert_eq!(Tensor::einsum("ij,ij->i", &[&x, &x])?.to_vec::<f32>()?, [5., 25.]);
    /// assert_eq!(Tensor::einsum("ii", &[&x])?.item::<f32>()?, 5.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn einsum(equation: &str, operands: &[impl Borrow<Self>]) -> Result<Self> {
        einsum(
            equation,
            &Vec::from_iter(operands.iter().map(Borrow::borrow)),
        )
    }
}

fn einsum(equation: &str, operands: &[&Tensor]) -> Result<Tensor> {
    let (terms, output) = parse(equation, operands)
        .map_err(|why| invalid_argument(format!("in {equation:?}, {why}")))?;
    for operand in operands {
        operand.expect(DTypes::Numbers)?;
        operands[0].expect_like(operand)?;
    }
    let sizes = label_sizes(&terms)?;
    let mut terms: VecDeque<_> = terms
        .into_iter()
        .map(|term| term.diagonals()?.without_broadcasts(&sizes))
        .collect::<Result<_>>()?;
    // How many of the output and the operands still to come have each label.
    let mut uses = counts(terms.iter().flat_map(|term| &term.labels).chain(&output));
    let mut product: Option<Term> = None;
    loop {
        let shares = |term: &Term| {
            product
                .iter()
                .any(|so_far| term.labels.iter().any(|it| so_far.labels.contains(it)))
        };
        let Some(next) = terms.remove(terms.iter().position(shares).unwrap_or(0)) else {
            break;
        };
        next.labels
            .iter()
            .for_each(|label| *uses.entry(*label).or_insert(1) -= 1);
        let is_needed = |label: &Label| uses[label] > 0;
        product = Some(match product {
            None => next.summed(&is_needed)?,
            Some(so_far) => {
                let next =
                    next.summed(&|label| is_needed(label) || so_far.labels.contains(label))?;
                so_far.contracted(&next, &is_needed)?
            }
        });
    }
    product
        .ok_or_else(|| invalid_argument("it needs a tensor"))?
        .ordered(&output)
}

/// The operands with their labels, and the labels of the result.
fn parse(equation: &str, operands: &[&Tensor]) -> Result<(Vec<Term>, Vec<Label>), String> {
    let equation = equation.replace(' ', "");
    let (inputs, output) = match equation.split_once("->") {
        Some((inputs, output)) => (inputs, Some(output)),
        None => (&equation[..], None),
    };
    if inputs.split(',').count() != operands.len() {
        return Err(format!(
            "the terms are not one for each of {} tensors",
            operands.len()
        ));
    }
    let mut terms = Vec::new();
    for (text, &tensor) in inputs.split(',').zip(operands) {
        let letters = text.chars().filter(char::is_ascii_alphabetic).count();
        let labels = labels(text, tensor.rank().saturating_sub(letters))?;
        if labels.len() != tensor.rank() {
            return Err(format!(
                "{text:?} does not fit a tensor of rank {}",
                tensor.rank()
            ));
        }
        terms.push(Term {
            tensor: tensor.clone(),
            labels,
        });
    }

    let known = counts(terms.iter().flat_map(|term| &term.labels));
    let is_ellipsis = |label: &Label| matches!(label, Label::Ellipsis(_));
    let Some(output) = output else {
        let kept = known
            .iter()
            .filter(|&(label, &count)| count == 1 || is_ellipsis(label));
        return Ok((terms, kept.map(|(&label, _)| label).collect()));
    };
    let output = labels(
        output,
        known.keys().filter(|label| is_ellipsis(label)).count(),
    )?;
    match counts(&output)
        .iter()
        .all(|(label, &count)| count == 1 && known.contains_key(label))
    {
        true => Ok((terms, output)),
        false => Err("each letter of the result must be there once, and in an operand".into()),
    }
}

/// The labels of one term, in which `...` stands for `unnamed` axes.
fn labels(text: &str, unnamed: usize) -> Result<Vec<Label>, String> {
    let (before, unnamed, after) = match text.split_once("...") {
        Some((before, after)) => (before, unnamed as isize, after),
        None => (text, 0, ""),
    };
    let letter = |name: char| match name.is_ascii_alphabetic() {
        true => Ok(Label::Letter(name)),
        false => Err(format!("{name:?} is no letter")),
    };
    let ellipsis = (-unnamed..0).map(|distance| Ok(Label::Ellipsis(distance)));
    before
        .chars()
        .map(letter)
        .chain(ellipsis)
        .chain(after.chars().map(letter))
        .collect()
}

fn counts<'a>(labels: impl IntoIterator<Item = &'a Label>) -> BTreeMap<Label, usize> {
    let mut counts = BTreeMap::new();
    labels
        .into_iter()
        .for_each(|&label| *counts.entry(label).or_default() += 1);
    counts
}

/// The size that each label's axes broadcast to.
fn label_sizes(terms: &[Term]) -> Result<BTreeMap<Label, usize>> {
    let mut sizes = BTreeMap::new();
    for term in terms {
        for (axis, (&label, &size)) in term
            .labels
            .iter()
            .zip(term.tensor.layout.shape())
            .enumerate()
        {
            let known = sizes.entry(label).or_insert(1);
            if *known == 1 {
                *known = size;
            } else if size != 1 && size != *known {
                let reason = format!("the label of axis {axis} has size {known} elsewhere");
                return Err(invalid_shape(term.tensor.shape(), reason));
            }
        }
    }
    Ok(sizes)
}

impl Term {
    fn those(&self, wanted: impl Fn(&Label) -> bool) -> Vec<Label> {
        self.labels.iter().copied().filter(wanted).collect()
    }

    fn axes(&self, labels: &[Label]) -> Vec<usize> {
        let axis = |label| self.labels.iter().position(|own| own == label);
        labels.iter().filter_map(axis).collect()
    }

    fn dims(&self, labels: &[Label]) -> Vec<Dim> {
        self.axes(labels)
            .into_iter()
            .map(|axis| self.tensor.dim_at(axis))
            .collect()
    }

    /// The tensor with its axes in the order of `labels`.
    fn ordered(&self, labels: &[Label]) -> Result<Tensor> {
        self.tensor.permuted(&self.axes(labels))
    }

    /// The diagonal of each pair of axes that have one label.
    fn diagonals(mut self) -> Result<Self> {
        let repeated = |labels: &[Label]| {
            (0..labels.len()).find_map(|second| {
                Some((
                    labels[..second]
                        .iter()
                        .position(|&it| it == labels[second])?,
                    second,
                ))
            })
        };
        while let Some((first, second)) = repeated(&self.labels) {
            if self.tensor.size_at(first) != self.tensor.size_at(second) {
                let reason = format!("axes {first} and {second} have one label, but two sizes");
                return Err(invalid_shape(self.tensor.shape(), reason));
            }
            self.tensor = self
                .tensor
                .movedim(second, -1)?
                .movedim(first, -1)?
                .rearranged(View::Diagonal)?;
            let label = self.labels.remove(second);
            self.labels.remove(first);
            self.labels.push(label);
        }
        Ok(self)
    }

    /// Drops the axes of size 1 whose label has another size elsewhere.
    fn without_broadcasts(self, sizes: &BTreeMap<Label, usize>) -> Result<Self> {
        let shape = self.tensor.layout.shape();
        let (kept, dropped): (Vec<_>, Vec<_>) =
            (0..shape.len()).partition(|&axis| shape[axis] == sizes[&self.labels[axis]]);
        Ok(Self {
            tensor: self.tensor.squeezed(&dropped)?,
            labels: kept.into_iter().map(|axis| self.labels[axis]).collect(),
        })
    }

    /// The sum over the axes that are not needed.
    fn summed(self, is_needed: &dyn Fn(&Label) -> bool) -> Result<Self> {
        let axes = self.axes(&self.those(|label| !is_needed(label)));
        if axes.is_empty() {
            return Ok(self);
        }
        let sum = self
            .tensor
            .reduce(ReduceOp::Sum, &axes, self.tensor.dtype())?;
        Ok(Self {
            tensor: sum.squeezed(&axes)?,
            labels: self.those(is_needed),
        })
    }

    /// The product, summed over the shared axes that are not needed.
    fn contracted(&self, rhs: &Self, is_needed: &dyn Fn(&Label) -> bool) -> Result<Self> {
        let (batch, k): (Vec<_>, Vec<_>) = self
            .those(|label| rhs.labels.contains(label))
            .into_iter()
            .partition(is_needed);
        let m = self.those(|label| !rhs.labels.contains(label));
        let n = rhs.those(|label| !self.labels.contains(label));
        let matrices = |term: &Self, rows: &[Label], columns: &[Label]| {
            let sizes = [rows, columns].map(|labels| term.dims(labels).iter().product());
            term.ordered(&[&batch, rows, columns].concat())?
                .reshaped(&[&term.dims(&batch), &sizes[..]].concat())
        };
        let (left, right) = (matrices(self, &m, &k)?, matrices(rhs, &k, &n)?);
        let product = if k.is_empty() {
            left.mul(&right)?
        } else {
            left.matmul(&right)?
        };
        let dims = [
            &product.dims()[..batch.len()],
            &self.dims(&m),
            &rhs.dims(&n),
        ]
        .concat();
        Ok(Self {
            tensor: product.reshaped(&dims)?,
            labels: [batch, m, n].concat(),
        })
    }
}
