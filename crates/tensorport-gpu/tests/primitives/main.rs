//! The paths that depend on a shape: wide accesses, tiles, several passes and split bindings.

mod harness;
mod sweeps;

use harness::{DEVICES, Data, check, dense, request, run, scramble, translate};
use tensorport_conformance::Sample;
use tensorport_core::DType::{self, *};
use tensorport_core::op::{BinaryOp, Program, ReduceOp, Step, UnaryOp};
use tensorport_core::{Launch, Layout, Offer, Op, Operand, Request};
use tensorport_gpu::{Capabilities, DryRun, Language};

/// One dtype for each way of lying in memory.
const WIDTHS: [DType; 4] = [I8, BF16, F32, I64];

/// Under `TENSORPORT_SAMPLE`, every shape still runs, but in fewer dtypes.
fn sampled<const N: usize>(dtypes: [DType; N]) -> impl Iterator<Item = DType> {
    Sample::from_env().unwrap().pick(dtypes)
}

fn transposed(rows: usize, columns: usize) -> Layout {
    dense(&[columns, rows]).permute(&[1, 0]).unwrap()
}

fn broadcast(from: &[usize], to: &[usize]) -> Layout {
    dense(from).broadcast_to(to).unwrap()
}

/// The sum of two inputs and the element's number.
fn sum(dtype: DType) -> Program {
    let wide = dtype.compute_dtype();
    let steps = vec![
        (Step::Input(0), dtype),
        (Step::Input(1), dtype),
        (Step::Index, I64),
        (Step::Cast(0), wide),
        (Step::Cast(1), wide),
        (Step::Cast(2), wide),
        (Step::Binary(BinaryOp::Add, 3, 4), wide),
        (Step::Binary(BinaryOp::Add, 6, 5), wide),
        (Step::Cast(7), dtype),
    ];
    Program::new(steps).unwrap()
}

#[test]
fn maps_read_any_layout() {
    for dtype in sampled(WIDTHS) {
        for [rows, columns] in [[136, 208], [67, 45], [200, 200]] {
            let shape = [rows, columns];
            let layouts = [
                broadcast(&[columns], &shape),
                broadcast(&[rows, 1], &shape),
                transposed(rows, columns),
                dense(&shape).flip(1).unwrap(),
            ];
            for layout in layouts {
                let inputs = [Data::new(dtype, layout), Data::new(dtype, dense(&shape))];
                check(
                    Op::Map(sum(dtype)),
                    &inputs,
                    &Data::new(dtype, dense(&shape)),
                );
            }
        }
    }
}

#[test]
fn a_long_map_with_a_slow_step_reaches_every_element() {
    let steps = vec![
        (Step::Input(0), F32),
        (Step::Unary(UnaryOp::Floor, 0), F32),
        (Step::Index, I64),
        (Step::Cast(2), F32),
        (Step::Binary(BinaryOp::Add, 1, 3), F32),
    ];
    let (op, shape) = (Op::Map(Program::new(steps).unwrap()), [1027, 4104]);
    check(
        op,
        &[Data::new(F32, broadcast(&[4104], &shape))],
        &Data::new(F32, dense(&shape)),
    );
}

#[test]
fn copies_keep_the_rest_of_the_buffer() {
    let high_rank = dense(&[2, 3, 2, 3, 2, 3])
        .permute(&[5, 3, 1, 4, 2, 0])
        .unwrap();
    let batched = dense(&[40, 3, 48]).permute(&[2, 1, 0]).unwrap();
    for dtype in sampled(WIDTHS) {
        let outputs = [
            dense(&[90, 400]).slice(1, 16..336, 1).unwrap(),
            dense(&[90, 401]).slice(1, 1..400, 2).unwrap(),
            transposed(64, 96),
            high_rank.clone(),
            batched.clone(),
            dense(&[600_001]),
            dense(&[(1 << 22) + 1]),
        ];
        for layout in outputs {
            let input = Data::with(dtype, dense(layout.shape()), |at| at as i64);
            check(Op::Copy, &[input], &Data::new(dtype, layout));
        }
    }
}

#[test]
fn reductions_fold_rows_columns_and_everything() {
    let two_axes = dense(&[6, 50, 70]).slice(2, 0..64, 1).unwrap();
    for (dtype, op) in
        WIDTHS
            .into_iter()
            .zip([ReduceOp::Min, ReduceOp::Max, ReduceOp::Sum, ReduceOp::Sum])
    {
        let cases = [
            (dense(&[300, 5]), 1),
            (dense(&[37, 1024]), 1),
            (dense(&[1, 100_003]), 1),
            (transposed(72, 1500), 1),
            (transposed(3, 9001), 1),
            (two_axes.clone(), 2),
        ];
        for (layout, axes) in cases {
            let output = Data::new(dtype, dense(&layout.shape()[..1]));
            let input = match op {
                ReduceOp::Sum => Data::new(dtype, layout),
                _ => Data::with(dtype, layout, |at| 100 - (scramble(at) % 3000 / 16) as i64),
            };
            check(Op::Reduce { op, axes }, &[input], &output);
        }
    }
}

#[test]
fn a_reduction_runs_a_program() {
    for layout in [dense(&[24, 700]), transposed(24, 700)] {
        let columns = Data::with(I32, broadcast(&[700], &[24, 700]), |at| -(at as i64));
        let inputs = [Data::with(I32, layout, |_| 1), columns];
        let op = Op::MapReduce {
            program: sum(I32),
            op: ReduceOp::Sum,
            axes: 1,
        };
        let output = Data::new(I32, dense(&[24]));
        // Each term is 1 + 700 × row.
        let expected: Vec<_> = (0..24i32)
            .flat_map(|row| (700 * (1 + 700 * row)).to_le_bytes())
            .collect();
        for (name, backend) in DEVICES.iter() {
            assert_eq!(
                run(&**backend, &op, &inputs, &output).0[..96],
                expected,
                "{name}"
            );
        }
    }
}

/// Indices below `entries`, of which half are 1: for whole rows, and for each element.
fn indices(shape: [usize; 3], entries: usize) -> [Data; 2] {
    [
        (I64, broadcast(&[shape[1], 1], &shape)),
        (I32, dense(&shape)),
    ]
    .map(|(dtype, layout)| {
        Data::with(dtype, layout, |at| {
            (scramble(at) % (2 * entries))
                .saturating_sub(entries - 1)
                .min(entries - 1) as i64
        })
    })
}

#[test]
fn gathers_reach_a_table_larger_than_a_binding() {
    for dtype in sampled(WIDTHS) {
        for indices in indices([2, 50, 32], 900) {
            let table = Data::with(dtype, dense(&[2, 900, 32]), |at| at as i64);
            check(
                Op::Gather { axis: 1 },
                &[table, indices],
                &Data::new(dtype, dense(&[2, 50, 32])),
            );
        }
    }
}

#[test]
fn scatters_apply_every_update_in_order() {
    for (dtype, combine) in [
        (I8, None),
        (F16, Some(ReduceOp::Max)),
        (F32, Some(ReduceOp::Sum)),
        (I64, None),
    ] {
        for (shape, entries) in [([2, 9, 16], 700), ([1, 1500, 8], 40)] {
            for indices in indices(shape, entries) {
                let inputs = [Data::new(dtype, dense(&shape)), indices];
                let table = Data::new(dtype, dense(&[shape[0], entries, shape[2]]));
                check(
                    Op::Scatter {
                        axis: 1,
                        combine,
                        unique: false,
                    },
                    &inputs,
                    &table,
                );
            }
        }
    }
}

#[test]
fn an_index_out_of_range_is_reported_and_writes_nothing() {
    let table = Data::new(F32, dense(&[1, 5, 4]));
    for index in [-1, 5, 1 << 32] {
        let indices = Data::with(I64, broadcast(&[2, 1], &[1, 2, 4]), |_| index);
        let inputs = [Data::new(F32, dense(&[1, 2, 4])), indices];
        for (_, backend) in DEVICES.iter() {
            let before = table.download(&**backend, &table.upload(&**backend));
            for unique in [false, true] {
                let op = Op::Scatter {
                    axis: 1,
                    combine: Some(ReduceOp::Sum),
                    unique,
                };
                assert_eq!(
                    run(&**backend, &op, &inputs, &table),
                    (before.clone(), true)
                );
            }
        }
    }
}

#[test]
fn a_recording_has_scratch_of_its_own() {
    let input = Data::with(I32, dense(&[1, 70_000]), |_| 1);
    let output = Data::new(I32, dense(&[1]));
    let request = request(
        Op::Reduce {
            op: ReduceOp::Sum,
            axes: 1,
        },
        std::slice::from_ref(&input),
        &output,
    );
    for (_, backend) in DEVICES.iter() {
        let Ok(Offer::Kernel(kernel)) = backend.prepare(&request) else {
            panic!("no kernel")
        };
        let (source, result) = (input.upload(&**backend), output.upload(&**backend));
        let (inputs, outputs) = ([&source], [&result]);
        let launches = [(&*kernel, Launch::new(&request, &inputs, &outputs))];
        // SAFETY: the buffers are new and written, hold their layouts, and outlive the replay.
        unsafe {
            backend
                .record(&launches)
                .unwrap()
                .unwrap()
                .replay()
                .unwrap()
        };
        assert_eq!(
            output.download(&**backend, &result)[..4],
            70_000i32.to_le_bytes()
        );
    }
}

fn reduce_and_map(shape: &[usize]) -> [Request; 2] {
    let whole = Operand::new(U16, dense(shape));
    let rows = Operand::new(U16, dense(&shape[..1]));
    [
        Request::new(
            Op::Reduce {
                op: ReduceOp::Max,
                axes: 1,
            },
            vec![whole.clone()],
            vec![rows],
        ),
        Request::new(Op::Map(sum(U16)), vec![whole.clone(); 2], vec![whole]),
    ]
}

#[test]
fn a_new_size_compiles_nothing() {
    let dry_run = DryRun::new(Capabilities::new(Language::Wgsl));
    let count = |rows| {
        let requests = reduce_and_map(&[rows, 384]);
        requests
            .iter()
            .map(|request| dry_run.sources(request).unwrap().len())
            .sum::<usize>()
    };
    assert_eq!(count(2), 2);
    assert_eq!((3..200).map(count).sum::<usize>(), 0);
}

#[test]
fn cuda_and_hip_take_tensors_of_any_size() {
    let [_, map] = reduce_and_map(&[1 << 17, 1 << 17]);
    assert_eq!(translate(&map), 2);
}

#[test]
fn a_broken_configuration_of_cubecl_is_not_read() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["cubecl.toml", "CubeCL.toml", "burn.toml", "Burn.toml"] {
        std::fs::write(folder.path().join(name), "[compilation\nlogger = ").unwrap();
    }
    let mut tests = std::process::Command::new(std::env::current_exe().unwrap());
    tests
        .current_dir(&folder)
        .args(["a_new_size_compiles_nothing", "cuda_and_hip_take"]);
    let output = tests.output().unwrap();
    assert!(
        String::from_utf8_lossy(&output.stdout).contains("2 passed"),
        "{output:?}"
    );
    assert!(output.stderr.is_empty(), "{output:?}");
}
