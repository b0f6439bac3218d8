//! Runs requests on the plain reference plugin and on each GPU, and compares the bytes.

use std::sync::{Arc, LazyLock};
use tensorport_conformance::open_or_skip;
use tensorport_core::{Backend, Buffer, DType, DeviceOptions, Launch, Layout, Offer, Op, Operand};
use tensorport_core::{Request, Scalar};
use tensorport_gpu::{Capabilities, DryRun, Language};
use tensorport_runtime::Device;
use {tensorport_cuda as _, tensorport_ndarray as _, tensorport_wgpu as _};

static REFERENCE: LazyLock<Arc<dyn Backend>> =
    LazyLock::new(|| Device::open("ndarray").unwrap().backend().clone());

/// CUDA, then wgpu as it is, and with no optional feature and bindings so small that work is split.
pub static DEVICES: LazyLock<Vec<(&str, Arc<dyn Backend>)>> = LazyLock::new(|| {
    let cramped = DeviceOptions::new()
        .with("limits", "webgpu")
        .with("max-binding-bytes", 32 << 10);
    let wanted = [
        ("cuda", "cuda", DeviceOptions::new()),
        ("wgpu", "wgpu", DeviceOptions::new()),
        ("cramped wgpu", "wgpu", cramped),
    ];
    let open =
        |(title, name, options)| Some((title, open_or_skip(name, &options)?.backend().clone()));
    wanted.into_iter().filter_map(open).collect()
});

static DRY_RUNS: LazyLock<[DryRun; 2]> = LazyLock::new(|| {
    [Language::Cuda, Language::Hip].map(|language| DryRun::new(Capabilities::new(language)))
});

/// An operand, and the value at each position of its buffer.
pub struct Data {
    pub operand: Operand,
    bytes: Vec<u8>,
}

impl Data {
    pub fn with(dtype: DType, layout: Layout, value: impl Fn(usize) -> i64) -> Self {
        Self::of(dtype, layout, |at| Scalar::from(value(at)).cast(dtype))
    }

    pub fn of(dtype: DType, layout: Layout, value: impl Fn(usize) -> Scalar) -> Self {
        // A few more than the layout needs, to show a write past its end.
        let len = (layout.span().end + 8).next_multiple_of(4);
        let bytes = (0..len).flat_map(|at| {
            let bits = value(at).to_bits();
            bits.to_le_bytes().into_iter().take(dtype.bytes_for(1))
        });
        Self {
            bytes: bytes.collect(),
            operand: Operand::new(dtype, layout),
        }
    }

    /// Whole numbers from -3 to 3, whose sums are exact in any order.
    pub fn new(dtype: DType, layout: Layout) -> Self {
        Self::with(dtype, layout, |at| (scramble(at) % 7) as i64 - 3)
    }

    pub fn upload(&self, backend: &dyn Backend) -> Buffer {
        let dtype = self.operand.dtype;
        let buffer = backend
            .alloc(dtype, self.bytes.len() / dtype.bytes_for(1))
            .unwrap();
        // SAFETY: the buffer is new, and as large as the bytes.
        unsafe { backend.write(&buffer, &self.bytes).unwrap() };
        buffer
    }

    /// The bytes of a buffer that [`upload`](Self::upload) gave.
    pub fn download(&self, backend: &dyn Backend, buffer: &Buffer) -> Vec<u8> {
        let mut bytes = vec![0; self.bytes.len()];
        // SAFETY: the upload wrote that many.
        unsafe { backend.read(buffer, 0, &mut bytes).unwrap() };
        bytes
    }
}

pub fn scramble(at: usize) -> usize {
    ((at as u64)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15)
        .rotate_left(23)
        .wrapping_mul(0x2545_f491)
        >> 33) as usize
}

pub fn dense(shape: &[usize]) -> Layout {
    Layout::dense(shape).unwrap()
}

pub fn request(op: Op, inputs: &[Data], output: &Data) -> Request {
    let inputs = inputs.iter().map(|input| input.operand.clone()).collect();
    Request::new(op, inputs, vec![output.operand.clone()])
}

/// The output's bytes, and whether an index was reported.
pub fn run(backend: &dyn Backend, op: &Op, inputs: &[Data], output: &Data) -> (Vec<u8>, bool) {
    let request = request(op.clone(), inputs, output);
    let kernel = match backend.prepare(&request).unwrap() {
        Offer::Kernel(kernel) => kernel,
        Offer::Declined(reason) => panic!("{request:?} was declined: {reason}"),
        _ => unreachable!(),
    };
    let buffers: Vec<_> = inputs.iter().map(|input| input.upload(backend)).collect();
    let (buffers, result): (Vec<_>, _) = (buffers.iter().collect(), output.upload(backend));
    let clear = Data::with(DType::U32, dense(&[1]), |_| 0);
    let (status, outputs) = (clear.upload(backend), [&result]);
    let launch = Launch::new(&request, &buffers, &outputs).with_status(Some(&status));
    // SAFETY: each buffer is new, written, and holds its layout.
    unsafe { kernel.launch(&launch).unwrap() };
    (
        output.download(backend, &result),
        clear.download(backend, &status)[0] == 1,
    )
}

/// Checks that CUDA and HIP have kernels for a request, which need no header.
pub fn translate(request: &Request) -> usize {
    let sources = DRY_RUNS
        .iter()
        .flat_map(|dry_run| dry_run.sources(request).unwrap());
    sources
        .inspect(|source| assert!(!source.text.contains("#include"), "{}", source.text))
        .count()
}

pub fn check(op: Op, inputs: &[Data], output: &Data) {
    let request = request(op.clone(), inputs, output);
    translate(&request);
    let (expected, _) = run(&**REFERENCE, &op, inputs, output);
    for (name, backend) in DEVICES.iter() {
        let (found, reported) = run(&**backend, &op, inputs, output);
        assert!(!reported, "{name} reported an index in {request:?}");
        let width = output.operand.dtype.bytes_for(1);
        let mut pairs = found.chunks(width).zip(expected.chunks(width)).enumerate();
        if let Some((at, (found, expected))) =
            pairs.find(|(_, (found, expected))| found != expected)
        {
            panic!("{name} has {found:?} for {expected:?} at position {at} of {request:?}");
        }
    }
}
