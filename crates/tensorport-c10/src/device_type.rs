//! `c10::DeviceType`.

use crate::Error;
use std::{fmt, str::FromStr};

/// A kind of device, by PyTorch's code for it.
///
/// It is no `enum`, because C++ may hand over a code from a newer PyTorch. Such a code is kept,
/// and prints as `unknown(42)`.
///
/// ```
/// use tensorport_c10::DeviceType;
///
/// assert_eq!("hip".parse::<DeviceType>()?.code(), 6);
/// assert_eq!(DeviceType::from_code(42).name(), None);
/// # Ok::<(), tensorport_c10::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, derive_more::Debug)]
#[repr(transparent)]
#[debug("{self}")]
pub struct DeviceType(i8);

macro_rules! device_types {
    ($($code:literal $CONSTANT:ident $name:literal,)*) => {
        impl DeviceType {
            $(#[doc = concat!("`", $name, "`.")]
            pub const $CONSTANT: Self = Self($code);)*
        }

        const NAMES: &[(DeviceType, &str)] = &[$((DeviceType::$CONSTANT, $name)),*];
    };
}

device_types! {
    0 CPU "cpu",
    1 CUDA "cuda",
    2 MKLDNN "mkldnn",
    3 OPENGL "opengl",
    4 OPENCL "opencl",
    5 IDEEP "ideep",
    6 HIP "hip",
    7 FPGA "fpga",
    8 MAIA "maia",
    9 XLA "xla",
    10 VULKAN "vulkan",
    11 METAL "metal",
    12 XPU "xpu",
    13 MPS "mps",
    14 META "meta",
    15 HPU "hpu",
    16 VE "ve",
    17 LAZY "lazy",
    18 IPU "ipu",
    19 MTIA "mtia",
    20 PRIVATE_USE_ONE "privateuseone",
}

impl DeviceType {
    /// The type with this code, known or not.
    pub const fn from_code(code: i8) -> Self {
        Self(code)
    }

    /// PyTorch's code for it.
    pub const fn code(self) -> i8 {
        self.0
    }

    /// PyTorch's name for it, if the code is known.
    pub fn name(self) -> Option<&'static str> {
        NAMES
            .iter()
            .find(|(known, _)| *known == self)
            .map(|(_, name)| *name)
    }

    pub(crate) fn nameless(self) -> Error {
        Error::Type {
            found: self.to_string(),
            expected: "one with a name".into(),
        }
    }
}

impl FromStr for DeviceType {
    type Err = Error;

    /// Takes PyTorch's names, in lowercase, and what an unknown code prints as.
    fn from_str(text: &str) -> Result<Self, Error> {
        let named = NAMES
            .iter()
            .find(|(_, name)| *name == text)
            .map(|(known, _)| *known);
        let unknown = || {
            let code = text
                .strip_prefix("unknown(")?
                .strip_suffix(')')?
                .parse()
                .ok()?;
            Some(Self(code)).filter(|parsed| parsed.to_string() == text)
        };
        named.or_else(unknown).ok_or_else(|| {
            let names: Vec<_> = NAMES.iter().map(|(_, name)| *name).collect();
            Error::Type {
                found: text.into(),
                expected: format!("one of {}", names.join(", ")),
            }
        })
    }
}

impl fmt::Display for DeviceType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => f.write_str(name),
            None => write!(f, "unknown({})", self.0),
        }
    }
}
