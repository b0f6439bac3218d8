//! A case as data, and the list that the families of cases add themselves to.

use crate::call::Call;
use crate::input::{Input, View};
use crate::script::Script;
use crate::value::Value;
use std::{fmt, sync::Arc};
use tensorport_core::DType::{self, *};
use tensorport_core::Error;

pub(crate) const ALL: &[DType] = &[
    Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64,
];
pub(crate) const NUMBERS: &[DType] = ALL.split_at(1).1;
pub(crate) const FLOATS: &[DType] = ALL.split_at(9).1;
/// `bool` and the integers.
pub(crate) const BITS: &[DType] = ALL.split_at(9).0;
pub(crate) const INTEGERS: &[DType] = BITS.split_at(1).1;
/// One dtype of each width, for cases that are too big to repeat for all.
pub(crate) const WIDTHS: &[DType] = &[U8, BF16, F32, I64];
/// The floats that models run in.
pub(crate) const MODEL_FLOATS: &[DType] = &[F16, BF16, F32];

/// Its count is odd, so that the last word of a narrow dtype is only partly used.
pub(crate) const SHAPE: &[usize] = &[3, 5, 7];

/// `3x4` for `[3, 4]`, as part of a label.
pub(crate) fn label(shape: &[usize]) -> String {
    let sizes: Vec<_> = shape.iter().map(usize::to_string).collect();
    if sizes.is_empty() {
        "scalar".into()
    } else {
        sizes.join("x")
    }
}

pub(crate) struct Case {
    /// `op/dtype/label`.
    pub name: String,
    pub op: &'static str,
    pub dtype: DType,
    pub large: bool,
    pub body: Body,
}

pub(crate) enum Body {
    /// One call. Unless it is compiled, its outputs are guarded.
    Call(Trial),
    /// A program that checks itself, on a device that pools its buffers as usual.
    Script(Script),
}

pub(crate) struct Trial {
    pub call: Arc<dyn Call>,
    pub inputs: Vec<Input>,
    pub expect: Expect,
    pub compiled: bool,
}

pub(crate) enum Expect {
    /// What the oracle says.
    Oracle,
    /// What the oracle says, whose first output is known to have this shape and these values,
    /// repeated to fill it.
    Known(Vec<usize>, Vec<Value>),
    Refusal(Refusal),
}

/// The kinds of error that a case can demand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Refusal {
    Shape,
    Index,
    DType,
    Argument,
}

impl Refusal {
    pub fn of(error: &Error) -> Option<Self> {
        match error {
            Error::ShapeMismatch { .. } | Error::InvalidShape { .. } => Some(Self::Shape),
            Error::AxisOutOfRange { .. } => Some(Self::Shape),
            Error::IndexOutOfRange { .. } => Some(Self::Index),
            Error::DTypeMismatch { .. } | Error::InvalidDType { .. } => Some(Self::DType),
            Error::InvalidArgument { .. } => Some(Self::Argument),
            _ => None,
        }
    }
}

impl Case {
    pub fn is_quick(&self, named: &[DType]) -> bool {
        let is_plain = match &self.body {
            Body::Call(trial) => trial
                .inputs
                .iter()
                .all(|input| input.view == View::Contiguous),
            Body::Script(_) => true,
        };
        let is_common = matches!(self.dtype, Bool | U8 | I32 | I64 | BF16);
        self.dtype == F32 || is_plain && (is_common || named.contains(&self.dtype))
    }
}

impl fmt::Display for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Call(Trial { call, inputs, .. }) = self else {
            return f.write_str("a script");
        };
        let inputs: Vec<_> = inputs.iter().map(Input::to_string).collect();
        write!(f, "{call:?} of ({})", inputs.join(", "))
    }
}

#[derive(Default)]
pub(crate) struct Cases(pub Vec<Case>);

/// Cases that were just added, and can still be changed.
pub(crate) struct Added<'a>(&'a mut [Case]);

impl Cases {
    /// One case for each dtype, which the inputs without a dtype of their own take.
    pub fn add(
        &mut self,
        dtypes: &[DType],
        label: &str,
        call: impl Into<Box<dyn Call>>,
        inputs: &[Input],
    ) -> Added<'_> {
        let call = Arc::<dyn Call>::from(call.into());
        self.push(dtypes, call.spec().name, label, |dtype| {
            Body::Call(Trial {
                call: call.clone(),
                inputs: inputs
                    .iter()
                    .map(|input| input.clone().or_dtype(dtype))
                    .collect(),
                expect: Expect::Oracle,
                compiled: false,
            })
        })
    }

    /// One case for each dtype and view. Each input that has no view of its own takes that view.
    pub fn add_views(
        &mut self,
        dtypes: &[DType],
        label: &str,
        call: impl Into<Box<dyn Call>> + Clone,
        inputs: &[Input],
    ) {
        for view in View::ALL {
            let inputs: Vec<_> = inputs
                .iter()
                .map(|input| input.clone().or_view(view))
                .collect();
            let label = format!("{label}-{view}");
            self.add(dtypes, label.trim_start_matches('-'), call.clone(), &inputs);
        }
    }

    pub fn script(
        &mut self,
        dtypes: &[DType],
        op: &'static str,
        label: &str,
        script: Script,
    ) -> Added<'_> {
        self.push(dtypes, op, label, |_| Body::Script(script))
    }

    fn push(
        &mut self,
        dtypes: &[DType],
        op: &'static str,
        label: &str,
        body: impl Fn(DType) -> Body,
    ) -> Added<'_> {
        let first = self.0.len();
        self.0.extend(dtypes.iter().map(|&dtype| Case {
            name: format!("{op}/{dtype}/{label}"),
            op,
            dtype,
            large: false,
            body: body(dtype),
        }));
        Added(&mut self.0[first..])
    }
}

impl Added<'_> {
    pub fn large(self) {
        self.0.iter_mut().for_each(|case| case.large = true);
    }

    pub fn compiled(self) {
        self.change(|trial| trial.compiled = true);
    }

    pub fn refused(self, refusal: Refusal) {
        self.change(|trial| trial.expect = Expect::Refusal(refusal));
    }

    pub fn gives(self, shape: &[usize], values: impl IntoIterator<Item: Into<Value>>) {
        let values: Vec<_> = values.into_iter().map(Into::into).collect();
        self.change(|trial| trial.expect = Expect::Known(shape.to_vec(), values.clone()));
    }

    fn change(self, change: impl Fn(&mut Trial)) {
        for case in self.0 {
            if let Body::Call(trial) = &mut case.body {
                change(trial);
            }
        }
    }
}
