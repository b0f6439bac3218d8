//! Metadata as JSON.

use crate::value::Value;
use serde_json::Value as Json;

impl Value {
    /// The value as JSON. An array with more than `longest` values, counting those of the arrays
    /// in it, becomes a string that gives its length and type. So does a number that JSON lacks.
    pub fn to_json(&self, longest: usize) -> Json {
        // An f32 goes through its shortest decimal, so that 1e-5 stays 1e-5.
        let float = |text: String| match text.parse::<f64>() {
            Ok(number) if number.is_finite() => number.into(),
            _ => text.into(),
        };
        match self {
            Self::F32(number) => float(number.to_string()),
            Self::F64(number) => float(number.to_string()),
            Self::Bool(flag) => (*flag).into(),
            Self::String(text) => text.as_str().into(),
            Self::Array(items) if items.len() > longest => {
                format!("{} with {} elements", self.type_name(), items.len()).into()
            }
            Self::Array(items) => {
                let share = longest / items.len().max(1);
                items.iter().map(|item| item.to_json(share)).collect()
            }
            _ => self
                .integer()
                .and_then(serde_json::Number::from_i128)
                .into(),
        }
    }
}
