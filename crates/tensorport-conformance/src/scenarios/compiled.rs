//! What only `compile` asks of a plugin: packed weights, fused programs, and recorded launches.

use crate::accumulator::Reducer;
use crate::call::Call;
use crate::case::{Cases, MODEL_FLOATS, label};
use crate::input::{Input, View, indices, x};
use crate::ops::attention::{Attention, heads};
use crate::ops::reduce::{Reduction, reduce};
use crate::ops::{assign::AssignCall::*, conv::ConvCall::*, indexing::IndexingCall::*};
use crate::ops::{matmul::MatMulCall::*, norm::NormCall::*, sort::SortCall::*, unary::UnaryOp};
use crate::script::{CALLS, Fault, expect, expect_index_error, filled};
use crate::sliding::sliding;
use tensorport_core::DType::{self, *};
use tensorport_runtime::{ConvOptions, Device, Tensor, compile};

pub(super) fn add(cases: &mut Cases) {
    matmuls(cases);
    let conv = |stride, groups| Conv {
        sliding: sliding(2, stride, 1, 1),
        groups,
    };
    let mut add = |label: &str, call: Box<dyn Call>, inputs: &[Input]| {
        cases
            .add(&[BF16, F32], &format!("compiled-{label}"), call, inputs)
            .compiled();
    };
    add(
        "plain",
        conv(1, 1).into(),
        &[x(&[2, 8, 9, 11]), x(&[19, 8, 3, 3]), x(&[19])],
    );
    add(
        "grouped",
        conv(2, 2).into(),
        &[x(&[1, 32, 9, 8]), x(&[64, 16, 3, 3])],
    );
    add("rows", LayerNorm.into(), &[x(&[5, 96]), x(&[96]), x(&[96])]);
    add(
        "rows",
        Softmax {
            axis: 1,
            log: false,
        }
        .into(),
        &[x(&[5, 96])],
    );
    add("long", reduce(Reduction::Var, &[0]).into(), &[x(&[70_001])]);
    add("pieces", Cat(1).into(), &[x(&[3, 5]), x(&[3, 2])]);
    add(
        "rows",
        IndexSelect(0).into(),
        &[x(&[9, 33]), indices(&[5], 9)],
    );
    let scatter = Scatter(0, Some(Reducer::Sum));
    add(
        "rows",
        scatter.into(),
        &[x(&[3, 7]), indices(&[9, 7], 3), x(&[9, 7])],
    );
    add(
        "rows",
        Sort {
            axis: 1,
            descending: false,
        }
        .into(),
        &[x(&[2, 300])],
    );
    add(
        "decoding",
        Attention::default().into(),
        &heads([1, 4, 2, 1, 700, 32, 32]),
    );
    cases.script(
        &[I16, BF16, F32],
        "add",
        "compiled-many-inputs",
        many_inputs,
    );
    cases.script(
        &[F16, BF16, F32],
        "conv2d",
        "compiled-residual",
        residual_block,
    );
    cases.script(&[BF16, F32], "sum", "compiled-prologue", prologue);
    cases.script(&[BF16, F32], "index_copy", "compiled-cache", cache);
    cases.script(&[F32], "index_select", "compiled-late-error", late_error);
}

fn matmuls(cases: &mut Cases) {
    for [m, k, n] in [[1, 130, 67], [5, 64, 96], [67, 300, 131]] {
        let name = |form: &str| format!("compiled-{form}-{}", label(&[m, k, n]));
        let layer = [
            x(&[m, k]),
            x(&[n, k]).between(-0.3, 0.3),
            x(&[n]),
            x(&[m, n]),
        ];
        let forms = [
            ("bare", None, 2),
            ("residual", None, 4),
            ("gelu-residual", Some(UnaryOp::Gelu), 4),
        ];
        for (form, activation, inputs) in forms {
            cases
                .add(
                    MODEL_FLOATS,
                    &name(form),
                    Linear(activation),
                    &layer[..inputs],
                )
                .compiled();
        }
        for view in [View::Contiguous, View::Transposed, View::Flipped] {
            let inputs = [x(&[m, k]), x(&[k, n]).view(view)];
            cases
                .add(&[BF16, F32], &name(&view.to_string()), MatMul, &inputs)
                .compiled();
        }
    }
}

/// One fused map with more operands than a graphics API can bind.
fn many_inputs(device: &Device, dtype: DType) -> Result<(), Fault> {
    const INPUTS: usize = 20;
    let total = compile(|x| {
        Ok(vec![
            x[1..].iter().try_fold(x[0].clone(), |sum, x| sum.add(x))?,
        ])
    });
    for call in 0..CALLS {
        let term = |input: usize, at: usize| ((input * at + call) % 7) as u8;
        let input = |input| filled(device, &[133], |at| term(input, at))?.to_dtype(dtype);
        let sum = total.call((0..INPUTS).map(input).collect::<Result<Vec<_>, _>>()?)?;
        expect(&sum[0].to_dtype(U8)?, |at| {
            (0..INPUTS).map(|input| term(input, at)).sum::<u8>()
        })?;
    }
    Ok(())
}

/// A convolution, a residual and then an activation, on whole numbers that halves hold exactly.
fn residual_block(device: &Device, dtype: DType) -> Result<(), Fault> {
    const FILTERS: usize = 70;
    let weight = |at: usize| (at % 7 % 3) as f32 - 1.0;
    for (channels, taps, width) in [(3, 7, 16), (11, 3, 12), (9, 1, 7)] {
        let weights = filled(device, &[FILTERS, channels, 1, taps], weight)?.to_dtype(dtype)?;
        let bias = filled(device, &[FILTERS], |at| (at % 3) as f32)?.to_dtype(dtype)?;
        let options = ConvOptions::new().padding([0, taps / 2]);
        let block = compile(move |x| {
            Ok(vec![
                x[0].conv2d(&weights, Some(&bias), &options)?
                    .add(&x[1])?
                    .relu()?,
            ])
        });
        for call in 0..CALLS {
            let value = |at: usize| ((at + call) % 5) as f32 - 2.0;
            let input = |count| filled(device, &[2, count, 1, width], value)?.to_dtype(dtype);
            let result = block.call([input(channels)?, input(FILTERS)?])?;
            expect(&result[0].to_dtype(F32)?, |at| {
                let (image, filter, column) =
                    (at / width / FILTERS, at / width % FILTERS, at % width);
                let term = |k: usize| {
                    let x = (column + k % taps)
                        .checked_sub(taps / 2)
                        .filter(|&x| x < width)?;
                    let pixel = value((image * channels + k / taps) * width + x);
                    Some(pixel * weight(filter * channels * taps + k))
                };
                let sum: f32 = (0..channels * taps).filter_map(term).sum();
                (sum + (filter % 3) as f32 + value(at)).max(0.0)
            })?;
        }
    }
    Ok(())
}

/// A reduction over a map of a transposed input, a broadcast one and a scalar.
fn prologue(device: &Device, dtype: DType) -> Result<(), Fault> {
    let distance = compile(|x| {
        let difference = x[0].t()?.sub(&x[1])?.to_dtype(F32)?;
        Ok(vec![
            difference
                .gt(0)?
                .where_cond(difference.square()?, 1)?
                .sum(1)?,
        ])
    });
    let centre = filled(device, &[301], |row| (row % 5) as u8)?.to_dtype(dtype)?;
    for call in 0..CALLS {
        let point = |at: usize| ((at + call) % 11) as u8;
        let points = filled(device, &[301, 3], point)?.to_dtype(dtype)?;
        expect(&distance.call([points, centre.clone()])?[0], |column| {
            let above = |row: usize| f32::from(point(3 * row + column)) - (row % 5) as f32;
            (0..301).map(|row| above(row).max(1.0).powi(2)).sum::<f32>()
        })?;
    }
    Ok(())
}

/// A cache that is handed over and updated in place, at a position that changes with each call.
fn cache(device: &Device, dtype: DType) -> Result<(), Fault> {
    let step = compile(move |mut x| {
        let (cache, position) = (x.remove(0), x.remove(0));
        let row = position.add(1)?.to_dtype(dtype)?.broadcast_to([2, 1, 5])?;
        Ok(vec![
            cache.index_copy(1, &position, &row)?,
            position.add(1)?,
        ])
    });
    let mut state = vec![
        Tensor::zeros([2, 9, 5], dtype, device)?,
        Tensor::zeros([1], I32, device)?,
    ];
    for _ in 0..7 {
        state = step.call(state)?;
    }
    expect(&state[0].to_dtype(U8)?, |at| {
        [1u8, 2, 3, 4, 5, 6, 7, 0, 0][at / 5 % 9]
    })
}

/// A bad index in one replay is reported for that call, and not for the next.
fn late_error(device: &Device, _: DType) -> Result<(), Fault> {
    let table = filled(device, &[CALLS], |at| at as f32)?;
    let pick = compile(move |x| Ok(vec![table.index_select(0, &x[0])?.add(1.0)?]));
    let call = |index: usize| pick.call([filled(device, &[1], |_| index as i64)?]);
    for index in 0..CALLS {
        let spoiled = call(CALLS);
        expect(&call(index)?[0], |_| index as f32 + 1.0)?;
        expect_index_error(spoiled.map(|mut results| results.remove(0)))?;
    }
    Ok(())
}
