//! Packed weights give the same bits as plain ones, whatever fails meanwhile.

use crate::open;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tensorport_cpu::simd_levels;
use tensorport_runtime::plugin::{Backend, Buffer, Kernel, Region};
use tensorport_runtime::plugin::{Launch, Offer, Op, Operand, Request, as_bytes};
use tensorport_runtime::{DType, Device, Error, Generator, Layout, Result, Tensor, compile};

fn compare(device: &Device, op: Op, layouts: [Layout; 3]) -> Result<()> {
    let backend = device.backend();
    let [left, right, out] = layouts.map(|layout| Operand::new(DType::F32, layout));
    let request = Request::new(op, vec![left, right], vec![out]);
    let Offer::Kernel(kernel) = backend.prepare(&request)? else {
        panic!("{request:?} declined")
    };
    assert!(
        kernel.packing(0).is_none() && kernel.packing(1).is_some(),
        "{request:?}"
    );
    let filled = |operand: &Operand| {
        let values: Vec<_> = (0..operand.layout.span().end)
            .map(|at| (at as f32).sin())
            .collect();
        let buffer = backend.alloc(DType::F32, values.len())?;
        // SAFETY: the buffer is new, and as long as the values.
        unsafe { backend.write(&buffer, as_bytes(&values)) }.map(|()| buffer)
    };
    let inputs = [&filled(&request.inputs[0])?, &filled(&request.inputs[1])?];
    // SAFETY: each buffer holds its operand, and is this thread's alone.
    unsafe {
        let result = |packed: &[_]| -> Result<Vec<u8>> {
            let out = filled(&request.outputs[0])?;
            kernel.launch(&Launch::new(&request, &inputs, &[&out]).with_packed(packed))?;
            let mut bytes = vec![0; DType::F32.bytes_for(out.capacity())];
            backend.read(&out, 0, &mut bytes).map(|()| bytes)
        };
        let packed = kernel.pack(1, inputs[1])?;
        assert!(
            packed.is_some() && result(&[None, packed])? == result(&[])?,
            "{request:?}"
        );
    }
    Ok(())
}

#[test]
fn packing_changes_no_bit() -> Result<()> {
    let linear = Op::Linear {
        bias: false,
        activation: None,
        residual: false,
    };
    for device in simd_levels().into_iter().map(|level| open(level, 3)) {
        for [m, n, k] in [[16, 384, 64], [31, 333, 1100], [13, 5, 7]] {
            let weight = Layout::new(&[n, k], &[k as isize + 3, 1], 5)?;
            compare(
                &device,
                linear.clone(),
                [Layout::dense(&[m, k])?, weight, Layout::dense(&[m, n])?],
            )?;
            let shared = Layout::new(&[2, k, n], &[0, n as isize, 1], 1)?;
            compare(
                &device,
                Op::MatMul,
                [
                    Layout::dense(&[2, m, k])?,
                    shared,
                    Layout::dense(&[2, m, n])?,
                ],
            )?;
        }
    }
    Ok(())
}

#[test]
fn a_few_rows_give_the_same_bits_from_panels_that_a_longer_input_packed() -> Result<()> {
    for device in simd_levels().into_iter().map(|level| open(level, 3)) {
        let generator = Generator::new(0);
        let random = |shape: &[usize]| generator.randn(shape, DType::F32, &device);
        for [n, k] in [[384, 64], [125, 500], [70, 19]] {
            let (weight, bias, x) = (random(&[n, k])?, random(&[n])?, random(&[9, k])?);
            let plain = weight.copy()?;
            let shift = bias.clone();
            let layer = compile(move |x| Ok(vec![x[0].linear(&weight, Some(&shift))?]));
            for rows in [9, 1, 2, 3, 4] {
                let x = [x.narrow(0, 0, rows)?];
                assert!(
                    layer.plan(&x)?.to_string().contains("packed"),
                    "{rows} × {k} × {n}"
                );
                let expected = x[0].linear(&plain, Some(&bias))?.to_bytes()?;
                assert_eq!(
                    layer.call(x)?[0].to_bytes()?,
                    expected,
                    "{rows} × {k} × {n}"
                );
            }
        }
    }
    Ok(())
}

#[test]
fn in_out_weights_are_packed_in_their_own_dtype_for_any_number_of_rows() -> Result<()> {
    type Layer = fn(&Tensor, &Tensor) -> Result<Tensor>;
    let (k, n) = (100, 375);
    let layers: [(&str, Layer); 5] = [
        ("matmul", |x, w| x.matmul(w)),
        ("epilogue", |x, w| {
            x.linear(&w.t()?, Some(&Tensor::ones([375], w.dtype(), w.device())?))
        }),
        ("broadcast", |x, w| {
            x.matmul(&w.broadcast_to([2, 100, 375])?)
        }),
        ("rows flipped", |x, w| x.matmul(&w.flip(0)?)),
        ("columns flipped", |x, w| x.matmul(&w.flip(1)?)),
    ];
    for device in simd_levels().into_iter().map(|level| open(level, 3)) {
        for dtype in [DType::F32, DType::BF16, DType::F16] {
            let generator = Generator::new(0);
            let plain = generator.randn([k, n], dtype, &device)?;
            for (name, layer) in layers {
                let weight = plain.copy()?;
                let captured = weight.clone();
                let function = compile(move |x| Ok(vec![layer(&x[0], &captured)?]));
                let before = device.memory().live;
                for m in [1, 128, 3, 9, 13] {
                    let (x, case) = (generator.randn([m, k], dtype, &device)?, (name, dtype, m));
                    let found = function.call([x.clone()])?[0].to_bytes()?;
                    assert!(found == layer(&x, &plain)?.to_bytes()?, "{case:?}");
                    let plan = function.plan(&[x])?.to_string();
                    assert!(plan.contains("with packed weights"), "{case:?}: {plan}");
                }
                drop(function);
                let grown = device.memory().live.saturating_sub(before);
                assert!(
                    grown <= dtype.bytes_for(k * n) * 15 / 100,
                    "{name}, {dtype}: {grown}"
                );
                assert!(weight.to_bytes()? == plain.to_bytes()?, "{name}, {dtype}");
            }
        }
    }
    Ok(())
}

/// The CPU's backend or one of its kernels, which may hide its regions or fail.
struct Wrapped<T> {
    inner: T,
    has_regions: bool,
    /// The call that brings this to zero fails.
    fuse: Arc<AtomicUsize>,
}

impl<T> Wrapped<T> {
    fn burn(&self) -> Result<()> {
        match self
            .fuse
            .try_update(Relaxed, Relaxed, |left| left.checked_sub(1))
        {
            Ok(1) => Err(Error::backend("wrapped", "as planned")),
            _ => Ok(()),
        }
    }
}

fn wrapped(has_regions: bool, fuse: &Arc<AtomicUsize>) -> Device {
    let cpu = open("portable", 1);
    let backend = Wrapped {
        inner: cpu.backend().clone(),
        has_regions,
        fuse: fuse.clone(),
    };
    Device::from_backend(cpu.name().clone(), cpu.info().clone(), Arc::new(backend))
}

// SAFETY: buffers and kernels are the inner backend's.
unsafe impl Backend for Wrapped<Arc<dyn Backend>> {
    fn alloc(&self, dtype: DType, len: usize) -> Result<Buffer> {
        self.burn().and_then(|()| self.inner.alloc(dtype, len))
    }

    unsafe fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        // SAFETY: the buffer is the inner backend's.
        unsafe { self.inner.write(buffer, bytes) }
    }

    unsafe fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the buffer is the inner backend's.
        unsafe { self.inner.read(buffer, start, bytes) }
    }

    fn sync(&self) -> Result<()> {
        self.inner.sync()
    }

    fn prepare(&self, request: &Request) -> Result<Offer> {
        self.burn()?;
        let Offer::Kernel(inner) = self.inner.prepare(request)? else {
            panic!("{request:?}")
        };
        Ok(Offer::kernel(Wrapped {
            inner,
            has_regions: self.has_regions,
            fuse: self.fuse.clone(),
        }))
    }
}

impl Kernel for Wrapped<Arc<dyn Kernel>> {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        // SAFETY: the launch suits the inner kernel.
        self.burn()
            .and_then(|()| unsafe { self.inner.launch(launch) })
    }

    fn packing(&self, input: usize) -> Option<&'static str> {
        self.inner.packing(input)
    }

    unsafe fn pack(&self, input: usize, buffer: &Buffer) -> Result<Option<Buffer>> {
        // SAFETY: the buffer suits the inner kernel.
        self.burn()
            .and_then(|()| unsafe { self.inner.pack(input, buffer) })
    }

    fn packed_regions(&self, input: usize) -> Result<Vec<Region>> {
        if self.has_regions {
            self.inner.packed_regions(input)
        } else {
            Ok(Vec::new())
        }
    }
}

#[test]
fn a_failure_while_packing_or_unpacking_loses_no_weight() -> Result<()> {
    for calls in 1.. {
        let fuse = Arc::default();
        let device = wrapped(true, &fuse);
        let weight = Generator::new(0).rand([67, 64], DType::F32, &device)?;
        let x = weight.narrow(0, 0, 8)?.copy()?;
        let expected = (x.linear(&weight, None)?.to_bytes()?, weight.to_bytes()?);
        let captured = weight.clone();
        let layer = compile(move |x| Ok(vec![x[0].linear(&captured, None)?]));
        let run = || Ok::<_, Error>((layer.call([x.clone()])?[0].to_bytes()?, weight.to_bytes()?));

        device.trim();
        fuse.store(calls, Relaxed);
        let has_failed = run().is_err();
        assert_eq!(has_failed, fuse.swap(0, Relaxed) == 0, "call {calls}");
        assert_eq!(run()?, expected, "after call {calls}");
        drop((layer, weight, x));
        assert_eq!(device.memory().live, 0, "call {calls} leaked");
        if !has_failed {
            assert!(calls > 6, "only {calls} calls were tried");
            break;
        }
    }
    Ok(())
}

#[test]
fn a_form_with_no_regions_stands_beside_the_original_until_that_changes() -> Result<()> {
    let device = wrapped(false, &Arc::default());
    let weight = Generator::new(0).rand([64, 64], DType::F32, &device)?;
    let (x, bytes) = (weight.narrow(0, 0, 8)?.copy()?, weight.to_bytes()?);
    let (plain, captured) = (device.memory().live, weight.clone());
    let layer = compile(move |x| Ok(vec![x[0].linear(&captured, None)?]));
    assert_eq!(
        layer.call([x.clone()])?[0].to_bytes()?,
        x.linear(&weight, None)?.to_bytes()?
    );
    assert_eq!(
        (weight.to_bytes()?, device.memory().live),
        (bytes.clone(), plain + bytes.len())
    );
    drop(layer);
    let _updated = weight.slice_assign(&[..8], &x)?;
    assert_eq!(device.memory().live, plain);
    Ok(())
}
