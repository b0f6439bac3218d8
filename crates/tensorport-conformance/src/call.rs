//! What the suite knows about a call of a tensor method. Each family in `ops` implements it.

use crate::answer::Answer;
use crate::array::Array;
use crate::tolerance::Tolerance;
use std::fmt::Debug;
use tensorport_runtime::{DType, Device, Result, Tensor};

/// An op and its settings, which a device and the oracle can both carry out.
///
/// Its inputs, `x`, come in the order of the method's arguments, `self` first, and those that are
/// optional may be left off the end. `dtype` is that of the first, or with none, of the result.
pub(crate) trait Call: Debug + Send + Sync + 'static {
    fn spec(&self) -> Spec;

    /// The outputs that a device gives, through the public API.
    fn invoke(&self, x: &[Tensor], dtype: DType, device: &Device) -> Result<Vec<Tensor>>;

    /// The right outputs of a valid call, in plain f64 and exact integers. It shares no code with
    /// the runtime, the plugins or the scalar functions of the core.
    fn oracle(&self, x: &[Array], dtype: DType) -> Vec<Array<Answer>>;
}

impl<T: Call> From<T> for Box<dyn Call> {
    fn from(call: T) -> Self {
        Box::new(call)
    }
}

/// How an op is reported and judged.
pub(crate) struct Spec {
    pub name: &'static str,
    pub tolerance: Tolerance,
    /// Whether a plugin sees nothing of it but primitives in the dtype of its input.
    pub is_primitive: bool,
}

impl Spec {
    /// An op that must give the oracle's answer, correctly rounded.
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            tolerance: Tolerance::default(),
            is_primitive: false,
        }
    }

    /// `docs/conformance.md` publishes these, and a test compares the two.
    pub fn within(self, epsilons: u32, roundings: u32) -> Self {
        Self {
            tolerance: Tolerance {
                epsilons,
                roundings,
            },
            ..self
        }
    }

    pub fn primitive(self) -> Self {
        Self {
            is_primitive: true,
            ..self
        }
    }
}

/// Defines an enum of tensor methods with one signature. A row gives the call, the dtypes that it
/// takes, and unless it is exact, its tolerance in epsilons, with one rounding.
macro_rules! methods {
    ($Enum:ident($($parameter:tt)*) {
        $($Variant:ident => $method:ident $arguments:tt: $dtypes:ident $(within $epsilons:literal)?,)*
    }) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
        pub(crate) enum $Enum {
            $($Variant,)*
        }

        impl $Enum {
            pub const ALL: &[Self] = &[$(Self::$Variant,)*];

            pub fn spec(self) -> Spec {
                match self {
                    $(Self::$Variant => Spec::new(stringify!($method))$(.within($epsilons, 1))?,)*
                }
            }

            pub fn dtypes(self) -> &'static [DType] {
                match self { $(Self::$Variant => $dtypes,)* }
            }

            pub fn invoke(self, x: &Tensor, $($parameter)*) -> Result<Tensor> {
                match self { $(Self::$Variant => x.$method $arguments,)* }
            }
        }
    };
}

pub(crate) use methods;
