//! Rules that take a program to test: ownership, threads, the order of the queue, and late errors.

use crate::case::{Cases, MODEL_FLOATS};
use crate::script::{Fault, expect, expect_index_error, filled};
use std::thread;
use tensorport_core::DType::{self, *};
use tensorport_core::Error;
use tensorport_runtime::{Device, Tensor};

pub(super) fn add(cases: &mut Cases) {
    cases.script(
        &[U8, BF16, F32],
        "add",
        "edge-expanded-buffer",
        expanded_buffer,
    );
    cases.script(&[Bool], "logical_and", "edge-shared-buffer", shared_buffer);
    cases.script(&[F32], "add", "edge-threads", threads);
    cases.script(&[F32], "add", "queue-order", queue_order);
    cases.script(&[U8, BF16, F32], "copy_from", "in-place", update_in_place);
    cases.script(MODEL_FLOATS, "scatter_add", "repeatable", repeatable_sum);
    cases.script(&[F32], "index_select", "late-error", late_error);
    cases.script(&[U8], "to_vec", "every-offset", read_at_offsets);
}

fn expanded_buffer(device: &Device, dtype: DType) -> Result<(), Fault> {
    let expanded = || {
        filled(device, &[3], |at| at as u8)?
            .to_dtype(dtype)?
            .broadcast_to([2, 3])
    };
    expect(&expanded()?.add(2)?.to_dtype(U8)?, |at| [2u8, 3, 4][at % 3])?;
    let updated = expanded()?.slice_assign(&[0..1, 1..2], &Tensor::full([], 9, dtype, device)?)?;
    expect(&updated.to_dtype(U8)?, |at| [0u8, 9, 2, 0, 1, 2][at])
}

fn shared_buffer(device: &Device, _: DType) -> Result<(), Fault> {
    let values = [true, true, false, true];
    let matrix = Tensor::from_slice(&values, [2, 2], device)?;
    expect(&matrix.logical_and(matrix.t()?)?, |at| at % 3 == 0)?;
    expect(&matrix.clone().copy_from(&matrix.t()?)?, |at| at != 1)?;
    expect(&matrix, |at| values[at])
}

fn threads(device: &Device, _: DType) -> Result<(), Fault> {
    let shared = filled(device, &[3], |at| at as f32 + 1.0)?;
    let work = |own: f32| {
        (0..25).try_for_each(|_| {
            expect(&shared.add(&shared)?, |at| [2f32, 4.0, 6.0][at])?;
            expect(&shared.mul(own)?.sum(0)?, |_| 6.0 * own)
        })
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..8u8)
            .map(|own| scope.spawn(move || work(own.into())))
            .collect();
        let mut results = workers.into_iter().map(|worker| worker.join());
        results
            .try_for_each(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// Buffers are dropped, reused and uploaded to while earlier work on them is still queued.
fn queue_order(device: &Device, _: DType) -> Result<(), Fault> {
    const LENGTH: usize = 4099;
    for pooling in [true, false] {
        device.set_pooling(pooling);
        let mut total = Tensor::zeros([LENGTH], F32, device)?;
        for step in 0..100 {
            total = total.add(filled(device, &[LENGTH], |at| (at + step) as f32)?.mul(2.0)?)?;
        }
        device.sync()?;
        expect(&total, |at| (200 * at + 9900) as f32)?;
    }
    Ok(())
}

/// A sole owner is written where it lies, even if that is a transposed or flipped view.
fn update_in_place(device: &Device, dtype: DType) -> Result<(), Fault> {
    let numbers = || filled(device, &[5, 7], |at| at as u8)?.to_dtype(dtype);
    let views: [fn(Tensor) -> Result<Tensor, Error>; 3] = [
        |x| x.reshape([7, 5])?.t(),
        |x| x.flip(..),
        |x| x.repeat([1, 2])?.slice(1, 1.., 2),
    ];
    for view in views {
        let target = view(Tensor::zeros([5, 7], dtype, device)?)?;
        expect(&target.copy_from(&numbers()?)?.to_dtype(U8)?, |at| at as u8)?;
    }
    Ok(())
}

/// Floats that are added in another order give other bits.
fn repeatable_sum(device: &Device, dtype: DType) -> Result<(), Fault> {
    let terms =
        filled(device, &[20_011], |at| (at as f32).sin() * (at % 97) as f32)?.to_dtype(dtype)?;
    let indices = filled(device, &[20_011], |at| (at * at % 5) as i64)?;
    let sum = || {
        Tensor::zeros([5], dtype, device)?
            .scatter_add(0, &indices, &terms)?
            .to_bytes()
    };
    let first = sum()?;
    for _ in 0..4 {
        if sum()? != first {
            return Err(Fault::Wrong(
                "the same sum came out differently on two runs".into(),
            ));
        }
    }
    Ok(())
}

/// A bad index spoils the values that depend on it, and no others.
fn late_error(device: &Device, _: DType) -> Result<(), Fault> {
    let table = filled(device, &[3], |at| at as f32)?;
    let pick = |index: i64| table.index_select(0, &Tensor::from_slice(&[index], [1], device)?);
    let spoiled = pick(3).and_then(|picked| picked.add(1.0)?.sum(0));
    expect(&pick(2)?, |_| 2f32)?;
    device.sync()?;
    expect_index_error(spoiled)?;
    expect(&pick(1)?, |_| 1f32)
}

fn read_at_offsets(device: &Device, _: DType) -> Result<(), Fault> {
    let bytes = filled(device, &[19], |at| at as u8)?;
    for (start, length) in (0..9).flat_map(|start| [1, 3, 4, 10].map(|length| (start, length))) {
        let part = bytes.narrow(0, start, length)?;
        expect(&part, |at| (start + at) as u8)?;
        let later = pollster::block_on(part.to_vec_async::<u8>())?;
        if later != part.to_vec::<u8>()? {
            return Err(Fault::Wrong(format!(
                "an asynchronous read from {start} gave {later:?}"
            )));
        }
    }
    Ok(())
}
