//! Adding views and maps to a graph. A view of a view of the same kind is one view.

use super::algebra::Term;
use super::rewriter::Rewriter;
use crate::formula::{Formula, program_of_dtypes};
use crate::graph::{Operation, Slice, ValueId, View};
use crate::{DType, Dim, Dims, TensorFact};
use tensorport_core::Op;
use tensorport_core::op::{Program, Step};

/// Joins two reshapes, the first of which may have been a copy, or two permutations.
pub(super) fn join(graph: &mut Rewriter<'_>, root: ValueId) -> Option<ValueId> {
    let (outer, input) = graph.view_of(root)?;
    match (outer, graph.view_of(input)?) {
        (View::Reshape(dims), (View::Reshape(_), source)) => graph.reshape(source, &dims.clone()),
        (View::Permute(order), (View::Permute(_), _)) => graph.permute(input, &order.clone()),
        _ => None,
    }
}

impl Rewriter<'_> {
    pub(super) fn view(&mut self, view: View, input: ValueId, dims: &[Dim]) -> Option<ValueId> {
        let fact = TensorFact::new(dims, self.dtype(input));
        self.add(Operation::View(view), &[input], fact)
    }

    /// What `value` is a reshape of, or else itself.
    pub(super) fn before_reshape(&self, value: ValueId) -> ValueId {
        match self.view_of(value) {
            Some((View::Reshape(_), source)) => source,
            _ => value,
        }
    }

    pub(super) fn reshape(&mut self, value: ValueId, dims: &[Dim]) -> Option<ValueId> {
        let source = self.before_reshape(value);
        let same = [source, value]
            .into_iter()
            .find(|&it| self.dims(it) == dims);
        same.or_else(|| self.view(View::Reshape(dims.into()), source, dims))
    }

    pub(super) fn broadcast(&mut self, value: ValueId, dims: &[Dim]) -> Option<ValueId> {
        match self.dims(value) == dims {
            true => Some(value),
            false => self.view(View::Broadcast(dims.into()), value, dims),
        }
    }

    pub(super) fn permute(&mut self, value: ValueId, order: &[usize]) -> Option<ValueId> {
        let dims = order
            .iter()
            .map(|&axis| self.dims(value).get(axis).cloned());
        let dims: Dims = dims.collect::<Option<_>>()?;
        let (source, order): (_, Vec<_>) = match self.view_of(value) {
            Some((View::Permute(first), source)) => {
                let both = order.iter().map(|&axis| first.get(axis).copied());
                (source, both.collect::<Option<_>>()?)
            }
            _ => (value, order.into()),
        };
        match order.iter().copied().eq(0..self.dims(source).len()) {
            true => Some(source),
            false => self.view(View::Permute(order), source, &dims),
        }
    }

    /// `term` as a value that is not broadcast. A number is an f32.
    pub(super) fn compact(&mut self, term: Term) -> Option<ValueId> {
        let mut value = match term {
            Term::Value(value) => value,
            Term::Step(..) => return None,
            Term::Number(number) => {
                let program = Program::new(vec![(Step::Scalar(0), DType::F32)]).ok()?;
                let fill = Operation::Compute(Op::Map(program), vec![(number as f32).into()]);
                return self.add(fill, &[], TensorFact::new(Dims::new(), DType::F32));
            }
        };
        // A trace with no symbols captures a constant that is broadcast already.
        let strides = self.parameter(value).map(|it| it.layout.strides().to_vec());
        let mut dims = Dims::from(self.dims(value));
        for (axis, stride) in (0..dims.len()).zip(strides.unwrap_or_default()) {
            if stride == 0 && dims[axis].fixed()? > 1 {
                dims[axis] = 1.into();
                let first = Slice {
                    axis,
                    start: 0.into(),
                    end: 1.into(),
                    step: 1,
                };
                value = self.view(View::Slice(first), value, &dims)?;
            }
        }
        Some(value)
    }

    /// `term` as a vector, if it varies only along `axis` of the `dims` that it is broadcast to.
    pub(super) fn vector(&mut self, term: Term, dims: &[Dim], axis: usize) -> Option<ValueId> {
        let value = self.compact(term)?;
        let own = self.dims(value);
        let mut varying = (dims.len().checked_sub(own.len())?..).zip(own);
        if varying.any(|(at, dim)| at != axis && dim.fixed() != Some(1)) {
            return None;
        }
        let flat = self.reshape(value, &[own.iter().product()])?;
        self.broadcast(flat, std::slice::from_ref(dims.get(axis)?))
    }

    /// Applies `formula` to `inputs`, which broadcast to `within`, along the axes that any of them has.
    pub(super) fn map(
        &mut self,
        inputs: &[ValueId],
        within: &[Dim],
        dtype: DType,
        formula: Formula,
    ) -> Option<ValueId> {
        let mut dims = Dims::from(within);
        for (from_end, dim) in dims.iter_mut().rev().enumerate() {
            let own = |&input| self.dims(input).iter().nth_back(from_end);
            if inputs
                .iter()
                .filter_map(own)
                .all(|it| it.fixed() == Some(1))
            {
                *dim = 1.into();
            }
        }
        let dtypes = Vec::from_iter(inputs.iter().map(|&it| self.dtype(it)));
        let map = Op::Map(program_of_dtypes(formula, &dtypes, dtype).ok()?);
        let inputs = inputs.iter().map(|&it| self.broadcast(it, &dims));
        let inputs: Vec<_> = inputs.collect::<Option<_>>()?;
        let fact = TensorFact::new(dims, dtype);
        self.add(Operation::Compute(map, Vec::new()), &inputs, fact)
    }
}
