//! The options, and tensors beyond a device's limits.

use crate::{default_limits, on_device, pass_in_child, ramp, this_program};
use tensorport_runtime::{DType, Device, DeviceOptions, Error, Result, Tensor};
use tensorport_wgpu::wgpu_30::{self, wgpu};

fn assert_default_limits(device: &Device) -> Result<()> {
    let (gpu, _) = wgpu_30::device_and_queue(device)?;
    assert_eq!(gpu.features(), wgpu::Features::empty());
    assert!(gpu.limits().check_limits(&wgpu::Limits::default()));
    assert_eq!(device.info().limits["bindings"], 8);
    assert_eq!(device.info().limits.get("subgroup-size"), None);
    Ok(())
}

#[test]
fn an_option_restricts_a_device_to_the_default_limits() -> Result<()> {
    on_device(default_limits(), |device| assert_default_limits(&device))
}

#[test]
fn the_environment_restricts_a_device_too() -> Result<()> {
    let settings = [
        ("TENSORPORT_WGPU_LIMITS", "webgpu"),
        ("TENSORPORT_WGPU_MAX_BINDING_BYTES", "8192"),
    ];
    on_device(DeviceOptions::new(), |device| {
        if settings
            .iter()
            .all(|(name, value)| std::env::var(name).as_deref() == Ok(value))
        {
            assert_eq!(device.info().limits["binding-bytes"], 8192);
            return assert_default_limits(&device);
        }
        pass_in_child(
            this_program().envs(settings),
            "limits::the_environment_restricts_a_device_too",
        );
        Ok(())
    })
}

#[test]
fn a_bad_option_is_named() -> Result<()> {
    on_device(DeviceOptions::new(), |_| {
        for (key, value) in [
            ("limit", "webgpu"),
            ("limits", "huge"),
            ("max-binding-bytes", "4"),
            ("max-binding-bytes", "-1"),
            ("max-work", "0"),
            ("breadcrumbs", "maybe"),
        ] {
            let error =
                Device::open_with("wgpu", &DeviceOptions::new().with(key, value)).unwrap_err();
            assert!(
                matches!(&error, Error::Parse { text, .. } if text.contains(key)),
                "{error}"
            );
        }
        Ok(())
    })
}

#[test]
fn a_tensor_larger_than_one_binding_works() -> Result<()> {
    const ROWS: usize = 601;
    const COLUMNS: usize = 101;
    on_device(
        default_limits().with("max-binding-bytes", 1 << 16),
        |device| {
            let value = |row: usize, column: usize| ((row * COLUMNS + column) % 251) as f32;
            let table =
                |rows: usize, columns: usize, cell: &dyn Fn(usize, usize) -> f32| -> Vec<f32> {
                    (0..rows * columns)
                        .map(|index| cell(index / columns, index % columns))
                        .collect()
                };
            let x = Tensor::from_slice(&table(ROWS, COLUMNS, &value), [ROWS, COLUMNS], &device)?;
            let picked = [600, 0, 300];
            let indices = Tensor::from_slice(&picked.map(|row| row as i64), [3], &device)?;
            let row_sums = table(ROWS, 1, &|row, _| {
                (0..COLUMNS).map(|column| value(row, column)).sum()
            });
            let ones = Tensor::ones([COLUMNS, 1], DType::F32, &device)?.contiguous()?;
            let cases = [
                (
                    "add",
                    x.add(ramp(COLUMNS, &device)?),
                    table(ROWS, COLUMNS, &|r, c| value(r, c) + c as f32),
                ),
                (
                    "transpose",
                    x.t()?.contiguous(),
                    table(COLUMNS, ROWS, &|r, c| value(c, r)),
                ),
                ("sum", x.sum(1), row_sums.clone()),
                ("max", x.max(..), vec![250.]),
                ("matmul", x.matmul(&ones), row_sums),
                (
                    "index_select",
                    x.index_select(0, &indices),
                    table(3, COLUMNS, &|r, c| value(picked[r], c)),
                ),
                (
                    "index_copy",
                    x.clone().index_copy(
                        0,
                        &indices,
                        &Tensor::zeros([3, COLUMNS], DType::F32, &device)?,
                    ),
                    table(ROWS, COLUMNS, &|r, c| {
                        if picked.contains(&r) { 0. } else { value(r, c) }
                    }),
                ),
            ];
            let faults = cases.map(|(name, result, expected)| {
                match result.and_then(|it| it.to_vec::<f32>()) {
                    Ok(found) => (found != expected).then(|| format!("{name} is wrong")),
                    Err(error) => Some(format!("{name}: {error}")),
                }
            });
            assert_eq!(Vec::from_iter(faults.into_iter().flatten()), [""; 0]);
            Ok(())
        },
    )
}

#[test]
fn a_tensor_larger_than_the_default_binding_works() -> Result<()> {
    on_device(default_limits(), |device| {
        let len = (128 << 20) / 4 + 1;
        let twos = Tensor::ones([len], DType::F32, &device)?
            .contiguous()?
            .add(1.0)?;
        assert!(twos.to_vec::<f32>()?.iter().all(|&value| value == 2.0));
        Ok(())
    })
}
