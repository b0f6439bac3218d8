//! Tensors as values: sharing, scalars, late errors, random streams and printing.

use crate::support::{buffer_id, floats, gpu_like, plain, ready, tensor};
use tensorport_runtime::{DType, Error, Generator, Origin, Result, Tensor};

#[test]
fn a_repeated_op_sees_each_new_scalar_view_and_device() -> Result<()> {
    let devices = [gpu_like(|_| true), gpu_like(|_| true)];
    let [x, elsewhere] = devices
        .each_ref()
        .map(|it| tensor(&[1f32, 2., 3., 4.], &[2, 2], it));
    for scale in [1f32, 2., 3.] {
        assert_eq!(
            floats(&x.mul(scale)?),
            [1., 2., 3., 4.].map(|it| it * scale)
        );
        assert_eq!(floats(&x.add(x.t()?)?), [2., 5., 5., 8.]);
        assert_eq!(floats(&x.add(&x)?), [2., 4., 6., 8.]);
        assert_eq!(floats(&x.select(0, 0)?.neg()?), [-1., -2.]);
        assert_eq!(floats(&x.select(0, 1)?.neg()?), [-3., -4.]);
        assert_eq!(elsewhere.add(&elsewhere)?.device(), &devices[1]);
        assert!(matches!(
            x.add(&elsewhere),
            Err(Error::DeviceMismatch { .. })
        ));
    }
    Ok(())
}

#[test]
fn an_update_is_in_place_only_for_the_only_owner() -> Result<()> {
    let device = gpu_like(|_| true);
    let (x, nine) = (
        tensor(&[1f32, 2., 3.], &[3], &device),
        tensor(&[9f32], &[1], &device),
    );
    let updated = x.clone().slice_assign(&[1..], &nine)?;
    assert_eq!(
        (floats(&x), floats(&updated)),
        (vec![1., 2., 3.], vec![1., 9., 9.])
    );

    let live = device.memory();
    let x = x.slice_assign(&[..1], &nine)?;
    assert_eq!((floats(&x), device.memory()), (vec![9., 2., 3.], live));
    Ok(())
}

#[test]
fn an_exported_buffer_is_never_overwritten_or_reused() -> Result<()> {
    let device = plain();
    let x = tensor(&[1f32, 2.], &[2], &device);
    let exported = buffer_id(&x);
    let updated = x.copy_from(&tensor(&[5f32], &[], &device))?;
    assert_ne!(buffer_id(&updated), exported);
    assert_ne!(
        buffer_id(&Tensor::zeros([2], DType::F32, &device)?),
        exported
    );
    Ok(())
}

#[test]
fn scalars_adapt_unless_that_would_change_the_answer() -> Result<()> {
    let bytes = tensor(&[1u8, 200], &[2], &plain());
    assert_eq!(bytes.add(-2)?.to_vec::<u8>()?, [255, 198]);
    assert_eq!(bytes.mul(2.0)?.to_vec::<u8>()?, [2, 144]);
    assert_eq!(
        bytes.mul(0.5).unwrap_err().to_string(),
        "mul: u8 cannot hold the scalar 0.5"
    );
    assert_eq!(
        bytes.lt(300).unwrap_err().to_string(),
        "lt: u8 cannot hold the scalar 300"
    );
    assert_eq!(floats(&(1.0 - &bytes.to_dtype(DType::F32)?)?), [0., -199.]);
    Ok(())
}

#[test]
fn linspace_spans_the_whole_range_of_its_dtype() -> Result<()> {
    let ends = |steps| Tensor::linspace(-3e38, 3e38, steps, DType::F32, &plain());
    assert_eq!(
        (floats(&ends(2)?), floats(&ends(3)?)),
        (vec![-3e38, 3e38], vec![-3e38, 0., 3e38])
    );
    Ok(())
}

#[test]
fn errors_name_the_op_and_both_values() {
    let device = plain();
    let (x, y) = (
        tensor(&[0f32; 6], &[2, 3], &device),
        tensor(&[0f32; 4], &[4], &device),
    );
    let messages = [
        (x.add(&y), "add: shapes [2, 3] and [4] do not fit"),
        (x.matmul(&x), "matmul: shapes [2, 3] and [2, 3] do not fit"),
        (
            x.mul(tensor(&[1i32], &[], &device)),
            "mul: dtypes f32 and i32 differ",
        ),
        (
            x.sum(2),
            "sum: axis 2 is out of range for a tensor of rank 2",
        ),
        (
            x.sub(tensor(&[1f32], &[], &gpu_like(|_| true))),
            "sub: operands are on different devices, ndarray and double:0",
        ),
        (
            x.reshape([4, -1]),
            "reshape: shape [2, 3] does not suit: [4, -1] leaves no one size",
        ),
        (
            x.index_select(1, &tensor(&[3i64], &[1], &device)),
            "index_select: index 3 is out of range for an axis of size 3",
        ),
    ];
    for (result, start) in messages {
        let message = result.unwrap_err().to_string();
        assert!(message.starts_with(start), "{message}");
    }
}

#[test]
fn a_late_index_error_reaches_only_what_depends_on_it() -> Result<()> {
    let device = gpu_like(|_| true);
    let table = tensor(&[1f32, 2., 3.], &[3], &device);
    let (good, bad) = (
        tensor(&[2i32, 1, 0], &[3], &device),
        tensor(&[0i32, 1, 7], &[3], &device),
    );
    let (mut clean, mut spoiled) = (table.clone(), table.index_select(0, &bad)?);
    // Long enough that the slots have to be merged.
    for _ in 0..21 {
        (clean, spoiled) = (
            clean.index_select(0, &good)?,
            spoiled.index_select(0, &good)?,
        );
    }
    device.sync()?;
    assert_eq!(ready(clean.to_vec_async::<f32>())?, [3., 2., 1.]);
    assert!(matches!(
        spoiled.sum(..)?.item::<f32>(),
        Err(Error::IndexOutOfRange { .. })
    ));
    assert!(matches!(
        ready(spoiled.to_vec_async::<f32>()),
        Err(Error::IndexOutOfRange { .. })
    ));
    assert!(matches!(
        spoiled.to_device(&plain()),
        Err(Error::IndexOutOfRange { .. })
    ));
    Ok(())
}

#[test]
fn a_bad_index_is_reported_wherever_it_falls_among_unread_updates() -> Result<()> {
    let device = gpu_like(|_| true);
    let one = tensor(&[1f32], &[1], &device);
    for bad in 0..20 {
        let index = |update| tensor(&[if update == bad { 2 } else { 0 }], &[1], &device);
        let zeros = Tensor::zeros([2], DType::F32, &device)?;
        let last = (0..20).try_fold(zeros, |x, update| x.index_add(0, &index(update), &one))?;
        assert!(
            matches!(last.to_vec::<f32>(), Err(Error::IndexOutOfRange { .. })),
            "update {bad}"
        );
    }
    Ok(())
}

#[test]
fn a_seed_gives_one_stream_of_threefry_bits() -> Result<()> {
    // Threefry-2x32 as its authors define it, checked against their published answer.
    fn threefry(key: [u32; 2], counter: [u32; 2]) -> [u32; 2] {
        let keys = [key[0], key[1], key[0] ^ key[1] ^ 0x1BD1_1BDA];
        let mut x = [
            counter[0].wrapping_add(keys[0]),
            counter[1].wrapping_add(keys[1]),
        ];
        for round in 0..20 {
            x[0] = x[0].wrapping_add(x[1]);
            x[1] = x[1].rotate_left([13, 15, 26, 6, 17, 29, 16, 24][round % 8]) ^ x[0];
            if round % 4 == 3 {
                let group = round / 4 + 1;
                x[0] = x[0].wrapping_add(keys[group % 3]);
                x[1] = x[1]
                    .wrapping_add(keys[(group + 1) % 3])
                    .wrapping_add(group as u32);
            }
        }
        x
    }
    assert_eq!(threefry([0, 0], [0, 0]), [0x6b20_0159, 0x99ba_4efe]);

    // SplitMix64's first two outputs from state 0, where seed 0 starts.
    let generator = Generator::new(0);
    for key in [0xE220_A839_7B1D_CDAFu64, 0x6E78_9E6A_A1B9_65F4] {
        let bits = |at| threefry([key as u32, (key >> 32) as u32], [at, 0])[0];
        let expected: Vec<_> = (0..5)
            .map(|at| (bits(at) >> 8) as f32 / (1 << 24) as f32)
            .collect();
        assert_eq!(
            floats(&generator.rand([5], DType::F32, &plain())?),
            expected
        );
    }
    Ok(())
}

#[test]
fn a_device_fact_says_who_made_the_values() -> Result<()> {
    let x = tensor(&[1f32, 2.], &[2], &plain());
    assert_eq!(x.device_fact()?.to_string(), "FromHost(2,f32 on ndarray)");
    assert_eq!(x.neg()?.device_fact()?.origin(), Origin::FromDevice);
    Ok(())
}

#[test]
fn printing_is_readable() -> Result<()> {
    let device = plain();
    let small = tensor(&[1f32, -2.5, f32::NAN, 40.], &[2, 2], &device);
    assert_eq!(
        format!("{small:.1}"),
        "[[ 1.0, -2.5],\n [ NaN, 40.0]] (2,2,f32 on ndarray)"
    );
    assert_eq!(format!("{small:?}"), "Tensor(2,2,f32 on ndarray)");
    let long = Tensor::arange(0, 2000, 1, DType::I32, &device)?;
    assert_eq!(
        long.to_string(),
        "[   0,    1,    2, ..., 1997, 1998, 1999] (2000,i32 on ndarray)"
    );
    assert_eq!(
        tensor(&[true], &[], &device).to_string(),
        "true (bool on ndarray)"
    );
    assert_eq!(
        tensor(&[1e-7f64, 2.], &[2], &device).to_string(),
        "[1.0000e-7,  2.0000e0] (2,f64 on ndarray)"
    );
    assert_eq!(
        tensor::<u8>(&[], &[2, 0], &device).to_string(),
        "[] (2,0,u8 on ndarray)"
    );
    Ok(())
}

#[test]
fn ranges_that_their_dtype_cannot_hold_are_refused() -> Result<()> {
    let device = plain();
    let counted = |start, end, step, dtype| Tensor::arange(start, end, step, dtype, &device);
    assert_eq!(counted(250, 256, 5, DType::U8)?.to_vec::<u8>()?, [250, 255]);
    assert_eq!(counted(2, -1, -2, DType::U64)?.to_vec::<u64>()?, [2, 0]);
    assert_eq!(
        counted(0, 300, 1, DType::U8).unwrap_err().to_string(),
        "arange: u8 cannot hold 299"
    );
    assert_eq!(
        counted(2, -2, -1, DType::U64).unwrap_err().to_string(),
        "arange: u64 cannot hold -1"
    );
    assert!(Tensor::arange(1.8e19, 2e19, 1e18, DType::U64, &device).is_err());

    let drawn = |low, high, dtype| Tensor::randint(low, high, [1], dtype, &device);
    assert!(drawn(-256, 257, DType::BF16).is_ok());
    for (low, high, dtype) in [
        (0, 513, DType::BF16),
        (-2049, 0, DType::F16),
        (0, 1 << 25, DType::F32),
    ] {
        let expected = format!("randint: {dtype} cannot hold every whole number in {low}..{high}");
        assert_eq!(drawn(low, high, dtype).unwrap_err().to_string(), expected);
    }
    Ok(())
}
