//! DLPack in both directions, with the test as the other library.

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tensorport_runtime::dlpack::{
    DLManagedTensor, DLManagedTensorVersioned, DLPackVersion, DLTensor, ManagedTensor, MemorySpace,
};
use tensorport_runtime::{DType, Device, DeviceOptions, Result, Tensor, compile};

fn cpu() -> Device {
    Device::open_with("cpu", &DeviceOptions::new()).unwrap()
}

/// The numbers from 0 to 5, which it lends, and a count of its deleter's calls.
struct Producer {
    values: Vec<f32>,
    axes: Vec<Vec<i64>>,
    deleted: Arc<AtomicUsize>,
}

unsafe extern "C" fn count_deletion(managed: *mut DLManagedTensorVersioned) {
    // SAFETY: `lend` leaked the box, and its producer outlives it.
    unsafe { &*Box::from_raw(managed).manager_ctx.cast::<AtomicUsize>() }.fetch_add(1, Relaxed);
}

impl Producer {
    fn new() -> Self {
        Self {
            values: vec![0., 1., 2., 3., 4., 5.],
            axes: Vec::new(),
            deleted: Arc::default(),
        }
    }

    fn lend(
        &mut self,
        shape: &[i64],
        strides: &[i64],
        edit: impl FnOnce(&mut DLManagedTensorVersioned),
    ) -> ManagedTensor {
        let [shape_at, strides_at] = [shape, strides].map(|axes| match axes {
            [] => ptr::null_mut(),
            _ => self.axes.push_mut(axes.into()).as_mut_ptr(),
        });
        let mut managed = Box::new(DLManagedTensorVersioned {
            version: DLPackVersion { major: 1, minor: 9 },
            manager_ctx: Arc::as_ptr(&self.deleted).cast_mut().cast(),
            deleter: Some(count_deletion),
            flags: DLManagedTensorVersioned::READ_ONLY,
            dl_tensor: DLTensor {
                data: self.values.as_mut_ptr().cast(),
                device: MemorySpace::HOST,
                ndim: shape.len() as i32,
                dtype: DType::F32.into(),
                shape: shape_at,
                strides: strides_at,
                byte_offset: 0,
            },
        });
        edit(&mut managed);
        // SAFETY: the producer outlives the tensor, and a struct that is spoiled is never followed.
        unsafe { ManagedTensor::from_raw(Box::leak(managed).into()) }
    }

    fn deleted(&self) -> usize {
        self.deleted.load(Relaxed)
    }
}

#[test]
fn any_strides_are_read_in_place() -> Result<()> {
    let (mut producer, device) = (Producer::new(), cpu());
    let mut read = |shape: &[i64], strides: &[i64], byte_offset| {
        let managed = producer.lend(shape, strides, |it| it.dl_tensor.byte_offset = byte_offset);
        Tensor::from_dlpack(managed, &device, None)?
            .add(10.0)?
            .to_vec::<f32>()
    };
    assert_eq!(read(&[2, 3], &[], 0)?, [10., 11., 12., 13., 14., 15.]);
    assert_eq!(read(&[3, 2], &[1, 3], 0)?, [10., 13., 11., 14., 12., 15.]);
    assert_eq!(read(&[2, 2], &[-3, 1], 16)?, [14., 15., 11., 12.]);
    assert_eq!(read(&[2, 2], &[0, 2], 4)?, [11., 13., 11., 13.]);
    assert_eq!(read(&[1, 2], &[i64::MIN, 1], 0)?, [10., 11.]);
    assert_eq!(read(&[], &[], 8)?, [12.]);
    assert!(read(&[3, 0], &[7, 7], 0)?.is_empty());
    assert_eq!((producer.deleted(), device.counters().uploads), (7, 0));
    Ok(())
}

#[test]
fn the_deleter_waits_for_the_last_view_and_updates_copy() -> Result<()> {
    let (mut producer, device) = (Producer::new(), cpu());
    let x = Tensor::from_dlpack(producer.lend(&[6], &[1], |_| ()), &device, None)?;
    let view = x.narrow(0, 4, 2)?;
    drop(x);
    assert_eq!((producer.deleted(), device.memory().live), (0, 0));
    let updated = view.copy_from(&Tensor::ones([2], DType::F32, &device)?)?;
    assert_eq!(updated.to_vec::<f32>()?, [1., 1.]);
    assert_eq!(producer.values, [0., 1., 2., 3., 4., 5.]);
    assert_eq!(producer.deleted(), 1);
    Ok(())
}

#[test]
fn a_plan_reads_a_captured_import_afresh() -> Result<()> {
    let (mut producer, device) = (Producer::new(), cpu());
    let shared = Tensor::from_dlpack(producer.lend(&[2], &[1], |_| ()), &device, None)?;
    let function = compile(move |x| Ok(vec![shared.mul(2.0)?.add(&x[0])?]));
    let call = || function.call([Tensor::ones([2], DType::F32, &device)?])?[0].to_vec::<f32>();
    assert_eq!(call()?, [1., 3.]);
    // SAFETY: the element exists, and nothing reads it now.
    unsafe { producer.values.as_mut_ptr().write(4.) };
    assert_eq!(call()?, [9., 3.]);
    Ok(())
}

#[test]
fn a_bad_struct_is_refused_and_given_back() {
    type Edit = fn(&mut DLManagedTensorVersioned);
    let spoiled: [(Edit, &str); 10] = [
        (|it| it.version.major = 2, "from DLPack 2.9"),
        (
            |it| it.dl_tensor.device = MemorySpace::cuda(1),
            "CUDA device 1",
        ),
        (|it| it.dl_tensor.dtype.code = 5, "code 5"),
        (|it| it.dl_tensor.dtype.lanes = 4, "4 × 32 bits"),
        (|it| it.dl_tensor.ndim = -1, "axes, not -1"),
        (|it| it.dl_tensor.ndim = 65, "axes, not 65"),
        (|it| it.dl_tensor.shape = ptr::null_mut(), "shape is null"),
        (|it| it.dl_tensor.data = ptr::null_mut(), "data is null"),
        (|it| it.dl_tensor.byte_offset = 2, "not aligned for f32"),
        (
            |it| it.dl_tensor.byte_offset = u64::MAX - 3,
            "address space",
        ),
    ];
    let impossible = [
        ([-2, 1], [1, 1], "is no shape"),
        ([i64::MAX, 4], [0, 0], "overflows"),
        ([3, 3], [i64::MAX, 1], "overflow"),
        ([3, 3], [i64::MIN, i64::MIN], "overflow"),
        ([2, 1], [-1 << 60, 1], "address space"),
    ];
    let (mut producer, device) = (Producer::new(), cpu());
    let spoiled = spoiled.map(|(edit, cause)| (producer.lend(&[2], &[1], edit), cause));
    let impossible =
        impossible.map(|(shape, strides, cause)| (producer.lend(&shape, &strides, |_| ()), cause));
    for (at, (managed, cause)) in spoiled.into_iter().chain(impossible).enumerate() {
        let error = Tensor::from_dlpack(managed, &device, None).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(producer.deleted(), at + 1);
    }
}

/// The flags of an export, and the address of its first element.
fn exported(tensor: Tensor) -> Result<(u64, usize)> {
    let raw: NonNull<DLManagedTensorVersioned> = tensor.into_dlpack(None)?.into_raw().cast();
    // SAFETY: the struct is this function's until `_managed` deletes it.
    let (_managed, it) = unsafe { (ManagedTensor::from_raw(raw), raw.as_ref()) };
    Ok((it.flags, it.dl_tensor.data.addr()))
}

#[test]
fn only_a_tensor_that_nothing_else_sees_may_be_written() -> Result<()> {
    let new = || Tensor::from_slice(&[1f32, 2., 3.], [3], &cpu());
    let x = new()?;
    let (flags, start) = exported(x.clone())?;
    assert_eq!(flags, DLManagedTensorVersioned::READ_ONLY);
    assert_eq!(exported(x.narrow(0, 1, 2)?)?, (flags, start + 4));
    assert_eq!(exported(x.flip(0)?)?.0, DLManagedTensorVersioned::IS_COPIED);
    let broadcast = new()?.broadcast_to([2, 3])?;
    assert_eq!(exported(broadcast)?.0, flags);
    assert_eq!(exported(new()?)?.0, 0);
    assert_eq!(exported(x.narrow(0, 1, 0)?)?.1, 0);

    let raw: NonNull<DLManagedTensor> = x.clone().into_legacy_dlpack(None)?.into_raw().cast();
    // SAFETY: a legacy export is the consumer's to write, until it is deleted.
    let managed = unsafe {
        raw.as_ref().dl_tensor.data.cast::<f32>().write(9.);
        ManagedTensor::from_raw_legacy(raw)
    };
    let written = Tensor::from_dlpack(managed, x.device(), None)?;
    assert_eq!(written.to_vec::<f32>()?, [9., 2., 3.]);
    assert_eq!(x.to_vec::<f32>()?, [1., 2., 3.]);
    Ok(())
}

#[test]
fn an_export_keeps_its_values_and_is_freed_by_its_deleter() -> Result<()> {
    let (device, other) = (cpu(), cpu());
    for &dtype in DType::ALL {
        let bytes = Vec::from_iter((0..dtype.bytes_for(6)).map(|at| (at % 3 % 2) as u8));
        let x = Tensor::from_bytes(&bytes, [2, 3], dtype, &device)?.t()?;
        let (expected, managed) = (x.to_bytes()?, x.clone().into_dlpack(None)?);
        drop(x.copy_from(&Tensor::zeros([3, 2], dtype, &device)?)?);
        let back = Tensor::from_dlpack(managed, &other, None)?;
        assert_eq!((back.dtype(), back.to_bytes()?), (dtype, expected));
        assert_eq!(back.layout().strides(), [1, 3]);
        assert!(device.memory().live > 0);
        drop(back);
        assert_eq!(device.memory().live, 0);
    }
    Ok(())
}
