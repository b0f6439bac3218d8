//! Turns whatever was added to the scores, or put in their place, into one mask that is added.

use super::causal::triangle;
use crate::formula::{Formula, SUM, program_of_dtypes};
use crate::graph::{Operation, ValueId};
use crate::rewrite::algebra::Term;
use crate::rewrite::rewriter::Rewriter;
use crate::{DType, Dim, Dims, ReduceOp, TensorFact};
use tensorport_core::Op;

/// A score from here down weighs 0 beside any whose digits still mean something.
const HIDDEN: f64 = -1e9;
/// A score that is added to a number from here down is lost, as if it had been replaced.
const ABSORBING: f64 = -1e30;

pub(super) struct Mask {
    /// It is not broadcast yet.
    terms: ValueId,
    /// The dims of the scores that it was applied to.
    pub(super) frame: Dims,
    /// Whether it hides keys with another number than the model did, so that no mask may follow.
    is_last: bool,
}

impl Mask {
    /// `earlier`, and then `term` added to scores of `dims`.
    pub(super) fn added(
        graph: &mut Rewriter<'_>,
        earlier: Option<Self>,
        term: Term,
        dims: &[Dim],
        dtype: DType,
    ) -> Option<Self> {
        let mut terms = graph.compact(term)?;
        if let Some(earlier) = earlier {
            terms = graph.map(&[earlier.within(dims)?, terms], dims, dtype, SUM)?;
        }
        Some(Self {
            terms,
            frame: dims.into(),
            is_last: false,
        })
    }

    /// `earlier`, and then `fill` in place of the scores at which `test` is not `seen`.
    pub(super) fn filled(
        graph: &mut Rewriter<'_>,
        earlier: Option<Self>,
        (test, seen): (Term, bool),
        fill: f64,
        dims: &[Dim],
        dtype: DType,
    ) -> Option<Self> {
        let is_last = fill > ABSORBING;
        let terms = match earlier {
            _ if fill.is_nan() || fill > HIDDEN => return None,
            Some(_) if is_last => return None,
            Some(earlier) => earlier.within(dims)?,
            None => graph.compact(Term::Number(0.0))?,
        };
        let test = graph
            .compact(test)
            .filter(|&it| graph.dtype(it) == DType::Bool)?;
        let fill = graph.compact(Term::Number(fill.min(ABSORBING)))?;
        let inputs = if seen {
            [test, terms, fill]
        } else {
            [test, fill, terms]
        };
        let terms = graph.map(&inputs, dims, dtype, |x| x[0].select(x[1], x[2]))?;
        Some(Self {
            terms,
            frame: dims.into(),
            is_last,
        })
    }

    /// Its terms, if another mask for scores of `dims` can join them.
    fn within(self, dims: &[Dim]) -> Option<ValueId> {
        (!self.is_last && *self.frame == *dims).then_some(self.terms)
    }

    /// Whether it does nothing but hide from each query the keys after its own.
    pub(super) fn is_causal(&self, graph: &Rewriter<'_>) -> bool {
        matches!(
            triangle(graph, self.terms, &self.frame),
            Some([0.0, ..=HIDDEN])
        )
    }

    /// The mask for a kernel, which gives zeros to a query that sees no key. Unless the model does
    /// so too, that query's row of the mask becomes NaN, and its result with it.
    pub(super) fn finish(
        self,
        graph: &mut Rewriter<'_>,
        is_guarded: bool,
        dtype: DType,
    ) -> Option<ValueId> {
        let mut terms = Some(self.terms).filter(|&it| graph.dtype(it) == dtype)?;
        if !is_guarded {
            let mut dims = Dims::from(graph.dims(terms));
            let last = dims.pop().map(|_| Dim::from(1));
            let is_seen: Formula = |x| x[0].ne(f64::NEG_INFINITY);
            let any = Op::MapReduce {
                program: program_of_dtypes(is_seen, &[dtype], DType::Bool).ok()?,
                op: ReduceOp::Max,
                axes: 1,
            };
            let fact = TensorFact::new(&dims, DType::Bool);
            let sees_a_key = graph.add(Operation::Compute(any, Vec::new()), &[terms], fact)?;
            dims.push(last?);
            let inputs = [graph.reshape(sees_a_key, &dims)?, terms];
            terms = graph.map(&inputs, &self.frame, dtype, |x| x[0].select(x[1], f64::NAN))?;
        }
        graph.broadcast(terms, &self.frame)
    }
}
