//! Comparing an output with the expected one: floats as ONNX's own runner does, the rest exactly.

use crate::error::{Error, Result};
use crate::file::{Initializer, Stored};
use crate::value::Value;
use bytemuck::pod_read_unaligned;
use std::path::Path;
use std::{fs, io};
use tensorport_runtime::{DType, Tensor, bf16, f16};

#[derive(Clone, Copy)]
pub struct Tolerance {
    relative: f64,
    absolute: f64,
}

impl Tolerance {
    /// ONNX's defaults stand in for whatever a case does not give.
    pub fn read(path: &Path) -> Result<Self> {
        let text = match fs::read_to_string(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => "{}".into(),
            text => text.map_err(|error| Error::file(path, error))?,
        };
        let json: serde_json::Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| Error::file(path, error))?;
        let number = |key: &str, default| match json.get(key) {
            Some(value) => {
                (value.as_f64()).ok_or(Error::file(path, format!("`{key}` is no number")))
            }
            None => Ok(default),
        };
        Ok(Self {
            relative: number("rtol", 1e-3)?,
            absolute: number("atol", 1e-7)?,
        })
    }

    pub fn difference(self, found: &Value, expected: &Stored) -> Result<Option<String>> {
        Ok(match (found, expected) {
            (Value::None, Stored::None) => None,
            (Value::Tensor(found), Stored::Tensor(expected)) => self.of_tensors(found, expected)?,
            (Value::Sequence(found), Stored::Sequence(expected))
                if found.len() == expected.len() =>
            {
                let mut each = found.iter().zip(expected);
                (each.find_map(|(found, expected)| self.of_tensors(found, expected).transpose()))
                    .transpose()?
            }
            _ => Some(format!("expected {expected:?}, found {found:?}")),
        })
    }

    fn of_tensors(self, found: &Tensor, expected: &Initializer) -> Result<Option<String>> {
        let (dtype, shape) = (expected.dtype()?, expected.shape());
        if (found.dtype(), found.shape()) != (dtype, shape) {
            let found = format!("{}{:?}", found.dtype(), found.shape());
            return Ok(Some(format!("expected {dtype}{shape:?}, found {found}")));
        }
        let (found, wanted) = (found.to_bytes()?, expected.unpacked_bytes()?);
        let width = dtype.bytes_for(1);
        let pairs = found.chunks(width).zip(wanted.chunks(width)).enumerate();
        let mut wrong = pairs.filter(|(_, (found, wanted))| {
            found != wanted && !self.allows(number(found, dtype), number(wanted, dtype), dtype)
        });
        Ok(wrong.next().map(|(at, (found, wanted))| {
            format!(
                "{} of {} elements differ; number {at} is {}, not {}",
                1 + wrong.count(),
                expected.numel(),
                number(found, dtype),
                number(wanted, dtype)
            )
        }))
    }

    fn allows(self, found: f64, expected: f64, dtype: DType) -> bool {
        let relative = match dtype {
            DType::BF16 => self.relative.max(1.0 / 64.0),
            _ if dtype.is_float() => self.relative,
            _ => return false,
        };
        match expected.is_finite() {
            true => (found - expected).abs() <= self.absolute + relative * expected.abs(),
            false => found.is_nan() && expected.is_nan(),
        }
    }
}

fn number(bytes: &[u8], dtype: DType) -> f64 {
    match dtype {
        DType::F16 => pod_read_unaligned::<f16>(bytes).into(),
        DType::BF16 => pod_read_unaligned::<bf16>(bytes).into(),
        DType::F32 => pod_read_unaligned::<f32>(bytes).into(),
        DType::F64 => pod_read_unaligned(bytes),
        _ => {
            let is_negative = dtype.is_signed() && bytes.last() >= Some(&0x80);
            let start = -i128::from(is_negative);
            (bytes.iter().rev()).fold(start, |all, &byte| all << 8 | i128::from(byte)) as f64
        }
    }
}
