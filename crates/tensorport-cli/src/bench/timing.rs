//! The figures of one row.

use serde::Serialize;
use std::fmt;
use tensorport::DType;

pub const BATCHES: usize = 7;

#[derive(Serialize)]
pub struct Timing {
    pub name: String,
    pub median_us: f64,
    /// The time of a call in each batch, from the fastest to the slowest.
    pub batches_us: Vec<f64>,
    /// In a row of new lengths, the median time once a length is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub known_us: Option<f64>,
    /// The time to load an ONNX model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_us: Option<f64>,
    /// The first call, which traces the plan and compiles the kernels.
    pub first_us: f64,
    pub dtype: DType,
    pub compiled: bool,
    /// Whether the sizes are those for a GPU.
    pub large: bool,
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            name,
            median_us,
            batches_us,
            dtype,
            ..
        } = self;
        let form = if self.compiled { "compiled" } else { "eager" };
        let spread = 50.0 * (batches_us[BATCHES - 2] - batches_us[1]) / median_us;
        write!(
            f,
            "{name:<17} {median_us:>12.2} µs ±{spread:>3.0}%  {dtype:<4}  {form}"
        )?;
        self.known_us
            .map_or(Ok(()), |it| write!(f, "; {it:.2} µs once known"))
    }
}
