//! One element-wise program inside another.
//!
//! This depends on no size, and every layer and every plan asks for the same few, so they are cached.

use crate::Result;
use crate::formula::Builder;
use lru::LruCache;
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;
use std::num::NonZero;
use std::sync::LazyLock;
use tensorport_core::op::{Program, Step, StepId};

const MOST_COMPOSITIONS: NonZero<usize> = NonZero::new(4096).unwrap();

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Composition {
    pub(super) outer: Program,
    pub(super) inner: Program,
    /// How many of the scalars are the inner program's. They come first.
    pub(super) inner_scalars: usize,
    /// For each input of the outer program.
    pub(super) arguments: SmallVec<[Argument; 6]>,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) enum Argument {
    /// The input at this position.
    Input(usize),
    /// What the inner program gives for the inputs at these positions.
    Inner(SmallVec<[usize; 6]>),
}

impl Composition {
    pub(super) fn program(self) -> Result<Program> {
        static KNOWN: LazyLock<Mutex<LruCache<Composition, Program, FxBuildHasher>>> =
            LazyLock::new(|| LruCache::with_hasher(MOST_COMPOSITIONS, FxBuildHasher).into());
        if let Some(known) = KNOWN.lock().get(&self) {
            return Ok(known.clone());
        }
        let program = self.build()?;
        KNOWN.lock().push(self, program.clone());
        Ok(program)
    }

    fn build(&self) -> Result<Program> {
        let builder = Builder::default();
        let value = |argument: &Argument| match argument {
            &Argument::Input(position) => Value::Input(position),
            Argument::Inner(positions) => {
                let inputs = Vec::from_iter(positions.iter().copied().map(Value::Input));
                Value::Step(append(&builder, &self.inner, &inputs, 0))
            }
        };
        let inputs = Vec::from_iter(self.arguments.iter().map(value));
        builder.finish(append(&builder, &self.outer, &inputs, self.inner_scalars))
    }
}

#[derive(Clone, Copy)]
enum Value {
    Input(usize),
    Step(StepId),
}

/// Adds the steps of a program whose scalars start at `first_scalar`, and gives its result.
fn append(builder: &Builder, program: &Program, inputs: &[Value], first_scalar: usize) -> StepId {
    let mut values = Vec::with_capacity(program.steps().len());
    for &(step, dtype) in program.steps() {
        let push = |step| builder.push(step, dtype).value;
        values.push(match step {
            Step::Input(input) => match inputs[input] {
                Value::Input(position) => push(Step::Input(position)),
                Value::Step(value) => value,
            },
            Step::Scalar(slot) => push(Step::Scalar(first_scalar + slot)),
            _ => push(step.map_operands(|value| values[value])),
        });
    }
    values[values.len() - 1]
}
