//! Tensors beyond the limits of dispatch grids, bindings, 32-bit offsets and f32 counting.
//!
//! Each case builds its input from a formula and checks the result against another, because the
//! oracle would need many times the memory.

use crate::case::Cases;
use crate::script::{Fault, expect, filled};
use tensorport_core::DType::{self, *};
use tensorport_runtime::{Device, Error, Result, Tensor};

/// One more than 65,535 groups of 256 threads can cover, rounded up to 2²⁴.
const OVER_THE_GRID: usize = (1 << 24) + 1;
/// One more f32 than fits in a binding of 128 MiB.
const OVER_THE_BINDING: usize = (1 << 25) + 1;
/// More rows than a grid has groups on one axis.
const MANY_ROWS: usize = 70_001;

pub(super) fn add(cases: &mut Cases) {
    cases.script(&[F32], "add", "edge-over-65535-groups", |d, _| {
        increment(d, OVER_THE_GRID)
    });
    cases.script(&[F32], "add", "edge-over-binding-size", |d, _| {
        increment(d, OVER_THE_BINDING)
    });
    cases.script(&[F32], "mean", "edge-long-sum", |device, _| {
        long_mean(device, 0)
    });
    cases
        .script(&[F32], "mean", "edge-long-columns", |device, _| {
            long_mean(device, 1)
        })
        .large();
    cases.script(&[F32], "sum", "edge-many-rows", |d, _| {
        per_row(d, |x| x.sum(1), |at| 2.0 * at)
    });
    cases.script(&[F32], "softmax", "edge-many-rows", |device, _| {
        per_row(device, |x| x.softmax(1)?.mul(64.0)?.round(), |_| 32.0)
    });
    cases.script(&[F32], "cumsum", "edge-many-rows", |device, _| {
        per_row(device, |x| x.cumsum(1)?.select(1, 1), |at| 2.0 * at)
    });
    cases.script(&[F32], "matmul", "edge-many-batches", |device, _| {
        let add_pairs = |x: &Tensor| {
            let ones = Tensor::ones([MANY_ROWS, 2, 1], F32, x.device())?;
            x.unsqueeze(1)?.matmul(&ones)
        };
        per_row(device, add_pairs, |at| 2.0 * at)
    });
    cases.script(&[F32], "full", "refuses-huge", huge);

    cases
        .script(&[I8], "cat", "edge-over-2-to-31", wide_cat)
        .large();
    cases
        .script(&[I8], "max", "edge-over-2-to-31", wide_max)
        .large();
    cases
        .script(&[U8, BF16], "index_select", "edge-over-2-to-31", far_row)
        .large();
    cases
        .script(&[I32], "sort", "edge-ten-million", |device, _| {
            let (values, _) = shuffled(device)?.sort(0, false)?;
            expect(&values, |at| at as i32)
        })
        .large();
    cases
        .script(&[I32], "topk", "edge-ten-million", |device, _| {
            let (values, _) = shuffled(device)?.topk(TEN_MILLION / 2, 0, true)?;
            expect(&values, |at| (TEN_MILLION - 1 - at) as i32)
        })
        .large();
    cases
        .script(&[F32], "cumsum", "edge-ten-million", |device, _| {
            expect(
                &filled(device, &[TEN_MILLION], |_| 1f32)?.cumsum(0)?,
                |at| (at + 1) as f32,
            )
        })
        .large();
}

fn increment(device: &Device, length: usize) -> Result<(), Fault> {
    // A period that is prime shows a part that was computed from the wrong place.
    let result = filled(device, &[length], |at| (at % 251) as f32)?.add(1.0)?;
    expect(&result, |at| (at % 251 + 1) as f32)
}

/// A sum that is kept in one f32 stops growing at 2²⁴.
fn long_mean(device: &Device, extra_columns: usize) -> Result<(), Fault> {
    expect(
        &filled(device, &[1 << 25, 1 + extra_columns], |_| 1f32)?.mean(0)?,
        |_| 1f32,
    )
}

/// Applies `op` to rows that each hold their own number twice.
fn per_row(
    device: &Device,
    op: fn(&Tensor) -> Result<Tensor>,
    answer: fn(f32) -> f32,
) -> Result<(), Fault> {
    let result = op(&filled(device, &[MANY_ROWS, 2], |at| (at / 2) as f32)?)?;
    let width = result.numel() / MANY_ROWS;
    expect(&result, |at| answer((at / width) as f32))
}

fn huge(device: &Device, dtype: DType) -> Result<(), Fault> {
    match Tensor::ones([usize::MAX >> 16], dtype, device).and_then(|huge| huge.contiguous()) {
        Err(Error::OutOfMemory { .. }) => increment(device, 3),
        Err(other) => Err(other.into()),
        Ok(_) => Err(Fault::Wrong(
            "it claims to have allocated a petabyte".into(),
        )),
    }
}

const WIDE: [usize; 2] = [32_769, 32_768];

fn wide_cat(device: &Device, dtype: DType) -> Result<(), Fault> {
    let piece = |value: i8| Tensor::full(WIDE, value, dtype, device)?.contiguous();
    let joined = Tensor::cat(&[piece(1)?, piece(2)?], 1)?;
    let halves = |at| if at < WIDE[1] { 1i8 } else { 2 };
    [0, WIDE[0] / 2, WIDE[0] - 1]
        .into_iter()
        .try_for_each(|row| expect(&joined.select(0, row)?, halves))
}

fn wide_max(device: &Device, _: DType) -> Result<(), Fault> {
    let numbers = filled(device, &[WIDE[0], 1], |row| (row % 101) as i8)?;
    let table = numbers
        .broadcast_to([WIDE[0], 2 * WIDE[1]])?
        .contiguous()?
        .add(1)?;
    expect(&table.max(1)?, |row| (row % 101 + 1) as i8)
}

fn far_row(device: &Device, dtype: DType) -> Result<(), Fault> {
    let numbers = filled(device, &[262_144, 1], |row| (row % 251) as u8)?.to_dtype(dtype)?;
    let table = numbers.broadcast_to([262_144, 8960])?.contiguous()?;
    let row = table.index_select(0, &Tensor::from_slice(&[255_999i64], [1], device)?)?;
    expect(&row.to_dtype(U8)?, |_| (255_999 % 251) as u8)
}

const TEN_MILLION: usize = 10_000_000;

/// Each number below ten million once. An algorithm of quadratic time would take days over them.
fn shuffled(device: &Device) -> Result<Tensor> {
    filled(device, &[TEN_MILLION], |at| {
        (at as u64 * 6_180_339 % TEN_MILLION as u64) as i32
    })
}
