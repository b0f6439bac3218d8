//! The plugin on a real GPU, and without each of its libraries. Tests that need a GPU say that
//! they were skipped when there is none.

use std::process::{Command, Output};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use tensorport_conformance::{conformance_test, open_or_skip};
use tensorport_core::op::{BinaryOp, Program, Step};
use tensorport_core::{
    Backend, Buffer, DType, DeviceOptions, Error, Launch, Layout, Offer, Op, Operand, Request,
    Result, as_bytes,
};
use tensorport_cuda as _;
use tensorport_runtime::{Device, Tensor};

conformance_test!(conforms, "cuda");

/// Set in a process that one of these tests started to run itself.
const IS_CHILD: &str = "TENSORPORT_TEST_CHILD";

fn cuda() -> Option<Device> {
    open_or_skip("cuda", &DeviceOptions::new())
}

/// Runs one test in a new process, since libraries are looked for only once in each.
fn run_alone(test: &str, variables: &[(&str, &str)]) -> Output {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args(["--exact", test])
        .env(IS_CHILD, "1")
        .envs(variables.iter().copied());
    let output = command.output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && report.contains(" 1 passed"),
        "{output:?}"
    );
    output
}

/// Runs `body` in a new process with these variables, and checks that it is silent.
fn alone(variables: &[(&str, &str)], body: impl FnOnce()) {
    if std::env::var_os(IS_CHILD).is_some() {
        return body();
    }
    let output = run_alone(thread::current().name().unwrap(), variables);
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
}

fn assert_unavailable(expected: &str) {
    match Device::open("cuda") {
        Err(Error::Unavailable { reason, .. }) => assert!(reason.contains(expected), "{reason}"),
        other => panic!("{other:?}"),
    }
}

#[test]
fn with_no_driver_it_is_unavailable() {
    let variables = [
        ("TENSORPORT_CUDA_DRIVER", "none"),
        ("CUDA_VISIBLE_DEVICES", "0"),
    ];
    alone(&variables, || assert_unavailable("hides NVIDIA's driver"));
}

#[test]
fn with_no_visible_device_it_is_unavailable() {
    alone(&[("CUDA_VISIBLE_DEVICES", "")], || {
        assert_unavailable("CUDA_VISIBLE_DEVICES is empty")
    });
}

#[test]
fn with_no_compiler_it_is_unavailable() {
    if std::env::var_os(IS_CHILD).is_some() || cuda().is_some() {
        alone(&[("TENSORPORT_NVRTC", "none")], || {
            assert_unavailable("hides NVRTC")
        });
    }
}

#[test]
fn with_no_cublaslt_it_says_so_and_still_conforms() {
    let Some(device) = cuda() else { return };
    let hidden = ("TENSORPORT_CUBLASLT", "none");
    alone(&[hidden], || {
        assert!(device.info().notes[0].contains("portable kernels"))
    });
    if std::env::var_os(IS_CHILD).is_none() {
        run_alone("conforms", &[hidden, ("TENSORPORT_OP", "matmul,linear")]);
    }
}

#[test]
fn an_unknown_option_is_refused() {
    let Some(_) = cuda() else { return };
    for options in [
        DeviceOptions::new().with("tf16", true),
        DeviceOptions::new().with("tf32", "maybe"),
    ] {
        assert!(matches!(
            Device::open_with("cuda", &options),
            Err(Error::Parse { .. })
        ));
    }
}

fn filled(value: f32, shape: [usize; 2], device: &Device) -> Result<Tensor> {
    Tensor::from_slice(&vec![value; shape[0] * shape[1]], shape, device)
}

/// Queues a tenth of a second of work on the fastest GPUs, whose result is all ones.
fn long_work(device: &Device) -> Result<Tensor> {
    let mean = filled(1.0 / 4096.0, [4096, 4096], device)?;
    (0..40).try_fold(filled(1.0, [4096, 4096], device)?, |x, _| x.matmul(&mean))
}

#[test]
fn memory_can_be_freed_with_work_in_flight() -> Result<()> {
    let Some(device) = cuda() else { return Ok(()) };
    let result = long_work(&device)?;
    device.trim();
    drop(filled(f32::NAN, [4096, 4096], &device)?);
    assert!(result.to_vec::<f32>()?.iter().all(|&value| value == 1.0));
    Ok(())
}

#[test]
fn a_process_can_end_with_work_in_flight() {
    let Some(device) = cuda() else { return };
    alone(&[], || std::mem::forget(long_work(&device).unwrap()));
}

#[test]
fn the_device_works_after_it_ran_out_of_memory() -> Result<()> {
    let Some(device) = cuda() else { return Ok(()) };
    // The whole memory is never free, so the driver itself refuses that much.
    for len in [device.info().memory.unwrap() as usize, usize::MAX] {
        let refused = device.backend().alloc(DType::U8, len);
        assert!(
            matches!(refused, Err(Error::OutOfMemory { .. })),
            "{refused:?}"
        );
    }
    let x = filled(3.0, [2, 2], &device)?;
    assert_eq!(x.matmul(&x)?.add(1.0)?.to_vec::<f32>()?, [19.0; 4]);
    Ok(())
}

#[test]
fn f32_is_rounded_only_with_the_option() -> Result<()> {
    let Some(exact) = cuda() else { return Ok(()) };
    let fine = 1.0 + 2f32.powi(-13);
    let product = |device: &Device| {
        let mean = filled(1.0 / 512.0, [512, 512], device)?;
        filled(fine, [512, 512], device)?
            .matmul(&mean)?
            .to_vec::<f32>()
    };
    assert!(product(&exact)?.iter().all(|&value| value == fine));

    let fast = Device::open_with("cuda", &DeviceOptions::new().with("tf32", true))?;
    let has_tf32 = fast.info().limits["compute-capability"] >= 80 && fast.info().notes.is_empty();
    assert!(
        product(&fast)?
            .iter()
            .all(|&value| value == if has_tf32 { 1.0 } else { fine })
    );
    Ok(())
}

/// Long enough that cuBLASLt splits the sum, and keeps the parts in scratch memory.
const DEPTH: usize = 1 << 16;

#[test]
fn split_sums_are_the_same_on_every_run_and_thread() {
    let Some(device) = cuda() else { return };
    let repeat = |dtype: DType, seed: usize| -> Result<()> {
        let values: Vec<_> = (0..16 * DEPTH)
            .map(|at| ((at + seed) as f32).sin())
            .collect();
        let x = Tensor::from_slice(&values, [16, DEPTH], &device)?.to_dtype(dtype)?;
        let product = || x.matmul(&x.transpose(0, 1)?);
        let first = product()?.to_bytes()?;
        for later in (0..100).map(|_| product()).collect::<Vec<_>>() {
            assert_eq!(later?.to_bytes()?, first);
        }
        Ok(())
    };
    thread::scope(|scope| {
        for (seed, dtype) in [DType::F32, DType::BF16].repeat(4).into_iter().enumerate() {
            scope.spawn(move || repeat(dtype, seed).unwrap());
        }
    });
}

fn upload(backend: &dyn Backend, values: &[f32]) -> Result<Buffer> {
    let buffer = backend.alloc(DType::F32, values.len())?;
    // SAFETY: the buffer is new, and has room for the values.
    unsafe { backend.write(&buffer, as_bytes(values))? };
    Ok(buffer)
}

/// Records `(x · y)²`, and checks that it runs when it is replayed and not before.
fn record_and_replay(backend: &dyn Backend, value: f32) -> Result<()> {
    let operand = |shape: &[usize]| Operand::new(DType::F32, Layout::dense(shape).unwrap());
    let steps = [Step::Input(0), Step::Binary(BinaryOp::Mul, 0, 0)];
    let square = Op::Map(Program::new(steps.map(|step| (step, DType::F32)).into())?);
    let factors = vec![operand(&[1, 4, DEPTH]), operand(&[1, DEPTH, 4])];
    let requests = [
        Request::new(Op::MatMul, factors, vec![operand(&[1, 4, 4])]),
        Request::new(square, vec![operand(&[16])], vec![operand(&[16])]),
    ];
    let kernels = requests
        .each_ref()
        .map(|request| match backend.prepare(request) {
            Ok(Offer::Kernel(kernel)) => kernel.compile().map(|()| kernel).unwrap(),
            _ => panic!("no kernel for {request:?}"),
        });
    let x = upload(backend, &vec![value; 4 * DEPTH])?;
    let y = upload(backend, &vec![1.0 / DEPTH as f32; 4 * DEPTH])?;
    let (product, result) = (upload(backend, &[0.0; 16])?, upload(backend, &[-1.0; 16])?);
    let (factors, middle, end) = ([&x, &y], [&product], [&result]);
    let launches = [
        (&*kernels[0], Launch::new(&requests[0], &factors, &middle)),
        (&*kernels[1], Launch::new(&requests[1], &middle, &end)),
    ];
    let mut found = [0; 64];
    // SAFETY: each buffer is written, fits its operand, and is this thread's until the last read.
    unsafe {
        let recording = backend.record(&launches)?.expect("the capture was spoiled");
        backend.read(&result, 0, &mut found)?;
        assert_eq!(found, as_bytes(&[-1f32; 16]));
        recording.replay()?;
        drop(recording);
        backend.read(&result, 0, &mut found)?;
    }
    assert_eq!(found, as_bytes(&[value * value; 16]));
    Ok(())
}

#[test]
fn recording_is_safe_while_other_threads_allocate_launch_and_wait() {
    let Some(device) = cuda() else { return };
    let (device, done) = (&device, &AtomicBool::new(false));
    let disturb = move || -> Result<()> {
        while !done.load(Relaxed) {
            drop(device.backend().alloc(DType::U8, 4 << 20)?);
            let x = filled(0.5, [2, DEPTH], device)?;
            let sums = x.matmul(&x.transpose(0, 1)?)?.add(1.0)?;
            device.sync()?;
            assert_eq!(sums.to_vec::<f32>()?, [DEPTH as f32 / 4.0 + 1.0; 4]);
        }
        Ok(())
    };
    let record =
        move |value| (0..25).try_for_each(|_| record_and_replay(&**device.backend(), value));
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(move || disturb().unwrap());
        }
        let recorders = [2.0, 3.0, 4.0, 5.0].map(|value| scope.spawn(move || record(value)));
        let results = recorders.map(|recorder| recorder.join());
        done.store(true, Relaxed);
        results
            .into_iter()
            .for_each(|result| result.unwrap().unwrap());
    });
}
