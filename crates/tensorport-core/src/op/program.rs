//! The small scalar programs behind every element-wise op.

use super::{BinaryOp, CompareOp, UnaryOp};
use crate::{DType, Error, Result, Scalar};
use serde::{Deserialize, Serialize};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

/// The result of an earlier step, as that step's position in the program.
pub type StepId = usize;

/// One instruction. Its result's dtype stands beside it in the [`Program`].
///
/// f16 and bf16 are only read, cast and selected: arithmetic and comparisons are on f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Step {
    /// This element of the input at that position.
    Input(usize),
    /// The launch's scalar at that position.
    Scalar(usize),
    /// A value that is part of the formula.
    Constant(Scalar),
    /// This element's number in row-major order, as a u32 or an i64.
    Index,
    /// A function of one value.
    Unary(UnaryOp, StepId),
    /// A function of two values.
    Binary(BinaryOp, StepId, StepId),
    /// A comparison, which gives a `bool`.
    Compare(CompareOp, StepId, StepId),
    /// The second value where the first is true, else the third.
    Select(StepId, StepId, StepId),
    /// A value in another dtype, by the rules of [`Element::cast`](crate::Element::cast).
    Cast(StepId),
    /// A value's bits as another dtype of the same width. Neither is `bool`.
    Bitcast(StepId),
}

impl Step {
    /// The earlier results that this step reads.
    pub fn operands(self) -> impl Iterator<Item = StepId> {
        let (values, count) = match self {
            Self::Input(_) | Self::Scalar(_) | Self::Constant(_) | Self::Index => ([0; 3], 0),
            Self::Unary(_, a) | Self::Cast(a) | Self::Bitcast(a) => ([a, 0, 0], 1),
            Self::Binary(_, a, b) | Self::Compare(_, a, b) => ([a, b, 0], 2),
            Self::Select(a, b, c) => ([a, b, c], 3),
        };
        values.into_iter().take(count)
    }

    /// Whether the step reads no earlier result.
    pub fn is_leaf(self) -> bool {
        self.operands().next().is_none()
    }

    /// The same instruction on other values.
    pub fn map_operands(self, mut new: impl FnMut(StepId) -> StepId) -> Self {
        match self {
            Self::Input(_) | Self::Scalar(_) | Self::Constant(_) | Self::Index => self,
            Self::Unary(op, a) => Self::Unary(op, new(a)),
            Self::Binary(op, a, b) => Self::Binary(op, new(a), new(b)),
            Self::Compare(op, a, b) => Self::Compare(op, new(a), new(b)),
            Self::Select(a, b, c) => Self::Select(new(a), new(b), new(c)),
            Self::Cast(a) => Self::Cast(new(a)),
            Self::Bitcast(a) => Self::Bitcast(new(a)),
        }
    }

    fn is_well_typed(self, dtype: DType, earlier: &[(Step, DType)]) -> bool {
        let is = |value: StepId, expected: DType| earlier[value].1 == expected;
        self.operands().all(|value| value < earlier.len())
            && match self {
                Self::Input(_) | Self::Scalar(_) | Self::Cast(_) => true,
                Self::Constant(value) => value.dtype() == dtype,
                Self::Index => matches!(dtype, DType::U32 | DType::I64),
                Self::Unary(op, a) => op.accepts(dtype) && is(a, dtype),
                Self::Binary(op, a, b) => op.accepts(dtype) && is(a, dtype) && is(b, dtype),
                Self::Compare(_, a, b) => {
                    dtype == DType::Bool && is(b, earlier[a].1) && !earlier[a].1.is_half()
                }
                Self::Select(a, b, c) => is(a, DType::Bool) && is(b, dtype) && is(c, dtype),
                Self::Bitcast(a) => {
                    let from = earlier[a].1;
                    from.bytes_for(1) == dtype.bytes_for(1) && ![from, dtype].contains(&DType::Bool)
                }
            }
    }
}

/// Well-typed steps, each with the dtype of its result. The last gives the program's result.
///
/// Cloning, hashing and comparing with a clone take constant time.
///
/// ```
/// use tensorport_core::DType::F32;
/// use tensorport_core::op::{BinaryOp, Program, Step};
///
/// let steps = vec![(Step::Input(0), F32), (Step::Binary(BinaryOp::Mul, 0, 0), F32)];
/// let square = Program::new(steps)?;
/// assert!(square.is_single_step());
/// # Ok::<(), tensorport_core::Error>(())
/// ```
#[derive(Clone, Eq, Serialize, Deserialize, derive_more::Debug)]
#[serde(try_from = "Vec<(Step, DType)>", into = "Vec<(Step, DType)>")]
#[debug("{steps:?}")]
pub struct Program {
    steps: Arc<[(Step, DType)]>,
    hash: u64,
}

impl Program {
    /// Checks that each step reads earlier ones, of dtypes that it accepts.
    pub fn new(steps: Vec<(Step, DType)>) -> Result<Self> {
        if steps.is_empty() {
            return Err(Error::invalid_argument("program", "it has no step"));
        }
        for (at, &(step, dtype)) in steps.iter().enumerate() {
            if !step.is_well_typed(dtype, &steps[..at]) {
                let reason = format!("step {at}, {step:?}, cannot give {dtype} from its operands");
                return Err(Error::invalid_argument("program", reason));
            }
        }
        let mut hasher = DefaultHasher::new();
        steps.hash(&mut hasher);
        Ok(Self {
            steps: steps.into(),
            hash: hasher.finish(),
        })
    }

    /// The steps in order, each with the dtype of its result.
    #[inline]
    pub fn steps(&self) -> &[(Step, DType)] {
        &self.steps
    }

    /// The dtype of the result.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.steps[self.steps.len() - 1].1
    }

    /// Whether at most one step is no leaf. A plugin that runs only such programs runs them all,
    /// because the runtime splits the others.
    pub fn is_single_step(&self) -> bool {
        self.steps
            .iter()
            .filter(|(step, _)| !step.is_leaf())
            .count()
            <= 1
    }
}

impl PartialEq for Program {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.steps, &other.steps) || self.steps == other.steps
    }
}

impl Hash for Program {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl TryFrom<Vec<(Step, DType)>> for Program {
    type Error = Error;

    fn try_from(steps: Vec<(Step, DType)>) -> Result<Self> {
        Self::new(steps)
    }
}

impl From<Program> for Vec<(Step, DType)> {
    fn from(program: Program) -> Self {
        program.steps.to_vec()
    }
}
