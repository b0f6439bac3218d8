//! Expanding quantised weights, all of them or some rows.

use self::QuantizedCall::*;
use crate::answer::Answer;
use crate::array::Array;
use crate::blocks::dequantize;
use crate::call::{Call, Spec};
use crate::case::{Cases, FLOATS, MODEL_FLOATS, Refusal};
use crate::input::{View, blocks, indices, list, x};
use tensorport_core::BlockFormat::{self, *};
use tensorport_core::DType::{self, *};
use tensorport_runtime::{Device, QuantizedTensor, Result, Tensor};

/// Each has the dtype of its result.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum QuantizedCall {
    Dequantize(BlockFormat, DType),
    /// Of the indices, which so are a plan's input, and the table.
    Rows(BlockFormat, DType),
}

impl Call for QuantizedCall {
    fn spec(&self) -> Spec {
        Spec::new(match self {
            Dequantize(..) => "dequantize",
            Rows(..) => "quantized_rows",
        })
    }

    fn invoke(&self, x: &[Tensor], _: DType, _: &Device) -> Result<Vec<Tensor>> {
        Ok(vec![match *self {
            Dequantize(format, to) => QuantizedTensor::new(x[0].clone(), format)?.dequantize(to)?,
            Rows(format, to) => QuantizedTensor::new(x[1].clone(), format)?.rows(&x[0], to)?,
        }])
    }

    fn oracle(&self, x: &[Array], _: DType) -> Vec<Array<Answer>> {
        vec![self.values(x).exact()]
    }
}

impl QuantizedCall {
    pub fn values(self, x: &[Array]) -> Array {
        match self {
            Dequantize(format, to) => dequantize(&x[0], format).map(to, |it| it.cast(to)),
            Rows(format, to) => {
                let table = Dequantize(format, to).values(&x[1..]);
                let shape = [&x[0].shape, &table.shape[1..]].concat();
                Array::build(to, &shape, |index| {
                    let (token, column) = index.split_at(index.len() - 1);
                    table.at(&[x[0].at(token).int() as usize, column[0]])
                })
            }
        }
    }
}

pub(super) fn add(cases: &mut Cases) {
    for (&format, &dtype) in BlockFormat::ALL
        .iter()
        .flat_map(|it| MODEL_FLOATS.iter().map(move |to| (it, to)))
    {
        let (all, rows, k) = (
            Dequantize(format, dtype),
            Rows(format, dtype),
            3 * format.layout().len,
        );
        let label = format!("format-{format}");
        cases.add(&[dtype], &label, all, &[blocks(format, &[5, k])]);
        cases.add(
            &[dtype],
            &label,
            rows,
            &[indices(&[7], 5), blocks(format, &[5, k])],
        );
    }
    for &format in BlockFormat::ALL {
        let lookup = [indices(&[2, 3], 37), blocks(format, &[37, 256])];
        let label = format!("compiled-{format}");
        cases
            .add(&[F32], &label, Rows(format, F32), &lookup)
            .compiled();
        // Any f16 may be a scale. MXFP4's least are denormal in f32, which a device may flush.
        if format != MXFP4 {
            let bytes = x(&[24, format.layout().bytes]).dtype(U8);
            let label = format!("special-{format}");
            cases.add(&[F32], &label, Dequantize(format, F32), &[bytes]);
        }
    }
    for &dtype in FLOATS {
        cases.add_views(
            &[dtype],
            "",
            Dequantize(Q5_1, dtype),
            &[blocks(Q5_1, &[2, 3, 64])],
        );
        let lookup = [indices(&[2, 3], 5), blocks(Q8_0, &[5, 64])];
        cases.add_views(&[dtype], "", Rows(Q8_0, dtype), &lookup);
    }
    edges(cases);
}

fn edges(cases: &mut Cases) {
    let (all, rows) = (Dequantize(Q4_0, F32), Rows(Q4_0, F32));
    let table = |rows, k| blocks(Q4_0, &[rows, k]);
    cases.add(&[F32], "vector", all, &[blocks(Q4_0, &[96])]);
    cases
        .add(&[F32], "compiled", all, &[table(3, 64).view(View::Offset)])
        .compiled();
    cases.add(&[F32], "empty", all, &[table(0, 32)]);
    cases.add(&[F32], "empty-rows", all, &[table(3, 0)]);
    cases.add(&[F32], "empty", rows, &[indices(&[0], 0), table(0, 32)]);
    cases.add(&[F32], "empty-rows", rows, &[indices(&[2], 3), table(3, 0)]);
    cases.add(&[F32], "scalar", rows, &[indices(&[], 3), table(3, 32)]);
    for dtype in [I32, U32] {
        let inputs = [indices(&[300], 3).dtype(dtype), table(3, 32)];
        cases.add(&[F32], &format!("indices-{dtype}"), rows, &inputs);
    }
    for (label, index, count) in [
        ("large", 3, 3),
        ("negative", -1, 3),
        ("huge", 1 << 32, 3),
        ("any", 0, 0),
    ] {
        let inputs = [list([0i128, index]).dtype(I64), table(count, 32)];
        let label = format!("refuses-{label}-index");
        cases
            .add(&[F32], &label, rows, &inputs)
            .refused(Refusal::Index);
    }
    let part = [x(&[2, 19]).dtype(U8)];
    cases
        .add(&[F32], "refuses-part-of-a-block", all, &part)
        .refused(Refusal::Shape);
    cases
        .add(&[F32], "refuses-floats", all, &[x(&[2, 18])])
        .refused(Refusal::DType);
}
