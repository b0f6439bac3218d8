//! Plugins with planted faults, each a wrapper around the reference plugin. Each must fail.

use crate::rounding::Rounding;
use std::sync::Arc;
use tensorport_conformance::{Report, Route, Suite};
use tensorport_core::op::ReduceOp;
use tensorport_core::{
    Backend, Buffer, DType, Element, Kernel, Launch, Layout, Offer, Op, Request, Result, Scalar,
    f16,
};
use tensorport_runtime::Device;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Nothing,
    IgnoresOffset,
    AccumulatesInF16,
    WritesPastTheEnd,
    SkipsTheLastElement,
    OverwritesItsInput,
    DropsNan,
    HidesBadIndices,
    Panics,
    DeclinesEverything,
    DeclinesF64,
    RoundsAsAllowed,
    MisreadsAGroupScale,
    SwapsTwoWeights,
}

#[derive(Clone)]
pub struct Faulty {
    inner: Arc<dyn Backend>,
    pub fault: Fault,
}

pub fn device(fault: Fault) -> Device {
    let sound = Device::open("ndarray").unwrap();
    let backend = Arc::new(Faulty {
        inner: sound.backend().clone(),
        fault,
    });
    let device = Device::from_backend("faulty".parse().unwrap(), sound.info().clone(), backend);
    device.set_strict(false);
    device
}

// SAFETY: its faults give wrong values, on a backend that checks every access.
unsafe impl Backend for Faulty {
    fn alloc(&self, dtype: DType, len: usize) -> Result<Buffer> {
        self.inner.alloc(dtype, len)
    }

    unsafe fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        // SAFETY: `alloc` hands out the inner backend's own buffers, so `bytes` fits this one there.
        unsafe { self.inner.write(buffer, bytes) }
    }

    unsafe fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: `write` and the kernels go to the inner backend, so the range is written there.
        unsafe { self.inner.read(buffer, start, bytes) }
    }

    fn sync(&self) -> Result<()> {
        self.inner.sync()
    }

    fn prepare(&self, request: &Request) -> Result<Offer> {
        let has_f64 = request
            .operands()
            .any(|operand| operand.dtype == DType::F64);
        if self.fault == Fault::DeclinesEverything || self.fault == Fault::DeclinesF64 && has_f64 {
            return Ok(Offer::decline("it would rather not"));
        }
        if let (
            Fault::RoundsAsAllowed | Fault::MisreadsAGroupScale | Fault::SwapsTwoWeights,
            &Op::QuantizedLinear { format, .. },
        ) = (self.fault, &request.op)
        {
            return Ok(Offer::kernel(Rounding(self.clone(), format)));
        }
        let mut request = request.clone();
        for layout in request.inputs.iter_mut().map(|input| &mut input.layout) {
            if self.fault == Fault::IgnoresOffset && layout.is_contiguous() {
                *layout = Layout::dense(layout.shape())?;
            }
        }
        Ok(match self.inner.prepare(&request)? {
            Offer::Kernel(kernel) => Offer::kernel(FaultyKernel {
                backend: self.clone(),
                kernel,
                request,
            }),
            declined => declined,
        })
    }
}

/// These touch whole buffers, which the suite has filled with poison.
impl Faulty {
    fn values(&self, buffer: &Buffer) -> Result<Vec<f32>> {
        let mut bytes = vec![0; buffer.dtype().bytes_for(buffer.capacity())];
        // SAFETY: the buffer is the inner backend's, is written throughout, and is this thread's.
        unsafe { self.inner.read(buffer, 0, &mut bytes)? };
        let bits = |bytes: &[u8]| {
            bytes
                .iter()
                .rev()
                .fold(0, |bits, &byte| bits << 8 | u64::from(byte))
        };
        let elements = bytes.chunks(buffer.dtype().bytes_for(1));
        Ok(elements
            .map(|element| Scalar::from_bits(buffer.dtype(), bits(element)).get())
            .collect())
    }

    /// An input's elements in row-major order.
    pub fn input(&self, launch: &Launch<'_>, input: usize) -> Result<Vec<f32>> {
        let values = self.values(launch.inputs()[input])?;
        let positions = launch.request().inputs[input].layout.positions();
        Ok(positions.map(|at| values[at]).collect())
    }

    pub fn overwrite(&self, buffer: &Buffer, start: usize, values: &[f32]) -> Result<()> {
        let dtype = buffer.dtype();
        let mut bytes = vec![0; dtype.bytes_for(buffer.capacity())];
        // SAFETY: the suite has poisoned the whole buffer, and `bytes` is exactly as long.
        unsafe { self.inner.read(buffer, 0, &mut bytes)? };
        for (element, &value) in bytes.chunks_mut(dtype.bytes_for(1)).skip(start).zip(values) {
            let bits = Scalar::from(value).cast(dtype).to_bits();
            element.copy_from_slice(&bits.to_le_bytes()[..element.len()]);
        }
        // SAFETY: the bytes are valid elements that fill the buffer.
        unsafe { self.inner.write(buffer, &bytes) }
    }
}

struct FaultyKernel {
    backend: Faulty,
    kernel: Arc<dyn Kernel>,
    request: Request,
}

impl FaultyKernel {
    fn reduce_rows(&self, launch: &Launch<'_>, combine: fn(f32, f32) -> f32) -> Result<Vec<f32>> {
        let values = self.backend.input(launch, 0)?;
        let rows = values.chunks(values.len() / self.request.outputs[0].layout.numel());
        Ok(rows
            .filter_map(|row| row.iter().copied().reduce(combine))
            .collect())
    }

    fn matmul_in_f16(&self, launch: &Launch<'_>) -> Result<Vec<f32>> {
        let (lhs, rhs) = (
            self.backend.input(launch, 0)?,
            self.backend.input(launch, 1)?,
        );
        let &[.., k, n] = self.request.inputs[1].layout.shape() else {
            unreachable!()
        };
        let dot = |row: &[f32], column: usize| {
            (0..k)
                .map(|at| row[at] * rhs[at * n + column])
                .fold(0.0, add_in_f16)
        };
        Ok(lhs
            .chunks(k)
            .flat_map(|row| (0..n).map(move |column| dot(row, column)))
            .collect())
    }
}

fn add_in_f16(sum: f32, term: f32) -> f32 {
    (sum + term).cast::<f16>().to_f32()
}

impl Kernel for FaultyKernel {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let (backend, output) = (&self.backend, launch.outputs()[0]);
        let count = self.request.outputs[0].layout.numel();
        let before = backend.values(output)?;
        let changed = Launch::new(&self.request, launch.inputs(), launch.outputs());
        // SAFETY: the caller's launch, on layouts that reach no further than its own.
        let result = unsafe { self.kernel.launch(&changed.with_scalars(launch.scalars())) };
        match (backend.fault, &self.request.op) {
            (
                Fault::AccumulatesInF16,
                Op::Reduce {
                    op: ReduceOp::Sum, ..
                },
            ) => backend.overwrite(output, 0, &self.reduce_rows(launch, add_in_f16)?),
            (Fault::AccumulatesInF16, Op::MatMul) => {
                backend.overwrite(output, 0, &self.matmul_in_f16(launch)?)
            }
            (
                Fault::DropsNan,
                Op::Reduce {
                    op: ReduceOp::Max, ..
                },
            ) => backend.overwrite(output, 0, &self.reduce_rows(launch, f32::max)?),
            (Fault::WritesPastTheEnd, Op::Map(_)) => backend.overwrite(output, count, &[0.0]),
            (Fault::SkipsTheLastElement, Op::Map(_)) => {
                backend.overwrite(output, count - 1, &before[count - 1..count])
            }
            (Fault::OverwritesItsInput, Op::Map(_)) => {
                backend.overwrite(launch.inputs()[0], 0, &[77.0])
            }
            (Fault::HidesBadIndices, _) => Ok(()),
            (Fault::Panics, _) => panic!("a planted panic"),
            _ => result,
        }
    }
}

pub fn run(fault: Fault, patterns: &[&str]) -> Report {
    Suite::new()
        .cases(patterns.iter().copied())
        .run(&device(fault))
        .unwrap()
}

/// Each pattern's cases pass without the fault. With it they all fail, and say `symptom`.
#[track_caller]
fn assert_caught(fault: Fault, patterns: &[&str], symptom: &str) {
    for pattern in patterns {
        let sound = run(Fault::Nothing, &[pattern]);
        assert_eq!(sound.failed, 0, "{sound}");
        let faulty = run(fault, &[pattern]);
        assert_eq!(
            (faulty.passed, faulty.failed),
            (0, sound.passed),
            "{faulty}"
        );
        assert!(
            faulty
                .failures
                .iter()
                .all(|failure| failure.message.contains(symptom)),
            "{faulty}"
        );
    }
}

#[test]
fn ignoring_the_offset_fails() {
    let patterns = [
        "add/*/offset",
        "sum/f32/offset",
        "matmul/f32/offset",
        "cat/f32/offset",
    ];
    assert_caught(Fault::IgnoresOffset, &patterns, "elements are wrong");
}

#[test]
fn accumulating_in_f16_fails() {
    let patterns = [
        "sum/*/accumulates*",
        "matmul/*/accumulates",
        "softmax/*/edge-accumulator",
    ];
    assert_caught(Fault::AccumulatesInF16, &patterns, "elements are wrong");
}

#[test]
fn writing_past_the_end_fails() {
    assert_caught(
        Fault::WritesPastTheEnd,
        &["add/*/16", "exp/f32/contiguous"],
        "past the end",
    );
}

#[test]
fn writing_up_to_the_end_of_a_word_is_allowed() {
    assert_eq!(
        run(Fault::WritesPastTheEnd, &["add/u8/3", "add/i16/3"]).failed,
        0
    );
}

#[test]
fn leaving_an_element_unwritten_fails() {
    assert_caught(
        Fault::SkipsTheLastElement,
        &["add/f32/17", "add/u8/17"],
        "1 of 17",
    );
}

#[test]
fn overwriting_an_input_fails() {
    assert_caught(
        Fault::OverwritesItsInput,
        &["neg/f32/contiguous"],
        "changed the buffer",
    );
}

#[test]
fn dropping_nan_fails() {
    assert_caught(
        Fault::DropsNan,
        &["max/*/edge-nan", "max/*/late-nan"],
        "not NaN",
    );
}

#[test]
fn hiding_a_bad_index_fails() {
    assert_caught(
        Fault::HidesBadIndices,
        &["*/edge-index-per-axis"],
        "not an error",
    );
}

#[test]
fn a_panic_fails_its_case_and_no_more() {
    assert_caught(Fault::Panics, &["add/f32/1*"], "a planted panic");
}

#[test]
fn declining_everything_fails() {
    let primitives = ["add", "cat", "sum", "matmul", "gather", "scatter"];
    let patterns = primitives.map(|op| format!("{op}/f32/contiguous"));
    assert_caught(
        Fault::DeclinesEverything,
        &patterns.each_ref().map(String::as_str),
        "on the host",
    );
}

#[test]
fn other_trips_to_the_host_are_reported_and_fail_only_when_strict() {
    let (suite, device) = (
        Suite::new().cases(["add/f*/contiguous"]),
        device(Fault::DeclinesF64),
    );
    let report = suite.run(&device).unwrap();
    assert_eq!(
        (report.passed, report.failed, report.on_host()),
        (3, 0, 1),
        "{report}"
    );
    assert_eq!(report.ops["add"].route, Route::Host);

    device.set_strict(true);
    let report = suite.run(&device).unwrap();
    assert_eq!((report.passed, report.failed), (2, 1), "{report}");
    assert_eq!(report.ops["add"].route, Route::Wrong);
}
