//! What is known about a tensor before it has a value.

use crate::{Bindings, DType, Dim, Error, MAX_RANK, Result, Scalar, element_count};
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

/// What is known about a tensor's values.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, derive_more::Debug)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Content {
    /// Nothing.
    #[default]
    #[debug("unknown")]
    Unknown,
    /// They are the same at every call.
    #[debug("constant")]
    Constant,
    /// They are all this one, at every call. It is not printed, as facts end up in logs.
    #[debug("uniform")]
    Uniform(Scalar),
}

/// A dtype, dims that may be symbols, and what is known of the values.
///
/// `==` asks whether two facts are the same; [`is_compatible`](Self::is_compatible) asks whether
/// one tensor could satisfy both. The text form has the dims and the dtype, and never the values.
///
/// ```
/// use tensorport_core::{Bindings, TensorFact};
///
/// let declared: TensorFact = "batch,128,f32".parse()?;
/// assert_eq!(declared.bytes(&Bindings::new().with("batch", 2))?, 1024);
/// assert_eq!(declared.unify(&"8,width,f32".parse()?)?.to_string(), "8,128,f32");
/// # Ok::<(), tensorport_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TensorFact {
    dtype: DType,
    dims: Vec<Dim>,
    #[serde(default)]
    content: Content,
}

impl TensorFact {
    /// A fact with these dims, and unknown values.
    pub fn new(dims: impl IntoIterator<Item = impl Into<Dim>>, dtype: DType) -> Self {
        Self {
            dtype,
            dims: dims.into_iter().map(Into::into).collect(),
            content: Content::Unknown,
        }
    }

    /// The same fact with this knowledge of the values. A uniform value is cast to the dtype.
    pub fn with_content(self, content: Content) -> Self {
        let content = match content {
            Content::Uniform(value) => Content::Uniform(value.cast(self.dtype)),
            other => other,
        };
        Self { content, ..self }
    }

    /// The dtype.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn dims(&self) -> &[Dim] {
        &self.dims
    }

    /// The same fact, with the symbols that `bindings` has replaced.
    pub fn resolved(&self, bindings: &Bindings) -> Self {
        Self {
            dims: self.dims.iter().map(|dim| bindings.resolve(dim)).collect(),
            ..*self
        }
    }

    /// What is known about the values.
    pub fn content(&self) -> Content {
        self.content
    }

    /// The shape, or an error that names a symbol which `bindings` leaves open.
    pub fn shape(&self, bindings: &Bindings) -> Result<Vec<usize>> {
        Ok(bindings.sizes_of(&self.dims)?.into_vec())
    }

    /// The bytes that a dense tensor of this fact takes.
    pub fn bytes(&self, bindings: &Bindings) -> Result<usize> {
        let shape = self.shape(bindings)?;
        match self.dtype.bytes_for(element_count("fact", &shape)?) {
            usize::MAX => Err(Error::invalid_shape(
                "fact",
                &shape,
                "the number of bytes overflows",
            )),
            bytes => Ok(bytes),
        }
    }

    /// Whether one tensor could satisfy both facts.
    pub fn is_compatible(&self, other: &Self) -> bool {
        self.unify(other).is_ok()
    }

    /// All that the two facts say together, or an error that says where they differ.
    pub fn unify(&self, other: &Self) -> Result<Self> {
        self.unify_in(other, &mut Bindings::new())
    }

    /// [`unify`](Self::unify), with symbols that other facts share. A failure binds nothing.
    pub fn unify_in(&self, other: &Self, bindings: &mut Bindings) -> Result<Self> {
        let mismatch = |difference: String| Error::FactMismatch {
            subject: "fact".into(),
            expected: self.to_string(),
            found: other.to_string(),
            difference,
        };
        if self.dtype != other.dtype {
            return Err(mismatch(format!(
                "the dtype is {}, not {}",
                other.dtype, self.dtype
            )));
        }
        if self.dims.len() != other.dims.len() {
            let (found, expected) = (other.dims.len(), self.dims.len());
            return Err(mismatch(format!("the rank is {found}, not {expected}")));
        }
        if self.dims.len() > MAX_RANK {
            return Err(mismatch(format!("a tensor has at most {MAX_RANK} axes")));
        }
        let mut bound = bindings.clone();
        for (axis, (expected, found)) in self.dims.iter().zip(&other.dims).enumerate() {
            if !bound.equate(expected, found) {
                let [expected, found] = [expected, found].map(|dim| match dim {
                    Dim::Symbolic(_) => format!("{dim} = {}", bound.resolve(dim)),
                    Dim::Fixed(size) => size.to_string(),
                });
                return Err(mismatch(format!(
                    "dimension {axis} is {found}, not {expected}"
                )));
            }
        }
        let content = match (self.content, other.content) {
            (Content::Uniform(left), Content::Uniform(right)) if left != right => {
                return Err(mismatch("they are uniform in different values".into()));
            }
            (known @ Content::Uniform(_), _) | (known, Content::Unknown) | (_, known) => known,
        };
        let dims = self.dims.iter().map(|dim| bound.resolve(dim)).collect();
        *bindings = bound;
        Ok(Self {
            dtype: self.dtype,
            dims,
            content,
        })
    }
}

impl FromStr for DType {
    type Err = Error;

    /// Spaces and letter case are forgiven, and NumPy's spellings (`float32`) are understood.
    fn from_str(text: &str) -> Result<Self> {
        let lowered = text.trim().to_ascii_lowercase();
        let name = lowered
            .replace("float", "f")
            .replace("uint", "u")
            .replace("int", "i");
        let found = Self::ALL.iter().copied().find(|dtype| dtype.name() == name);
        found.ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|dtype| dtype.name()).collect();
            Error::parse(
                "dtype",
                text,
                format!("the dtypes are {}", names.join(", ")),
            )
        })
    }
}

impl FromStr for TensorFact {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let in_context = |error| Error::parse("fact", text, error);
        let mut parts = text.split(',');
        let dtype = parts
            .next_back()
            .unwrap_or_default()
            .parse()
            .map_err(in_context)?;
        let dims: Vec<Dim> = parts
            .map(str::parse)
            .collect::<Result<_>>()
            .map_err(in_context)?;
        Ok(Self::new(dims, dtype))
    }
}

impl fmt::Display for TensorFact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.dims.iter().try_for_each(|dim| write!(f, "{dim},"))?;
        write!(f, "{}", self.dtype)
    }
}
