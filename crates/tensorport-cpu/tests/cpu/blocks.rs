//! Shapes that span several of the kernels' tiles, blocks and threads, against the plain plugin.

use crate::open;
use std::cell::Cell;
use tensorport_cpu::simd_levels;
use tensorport_ndarray as _;
use tensorport_runtime::{
    Activation, AttentionOptions, ConvOptions, DType, Device, PoolOptions, Result, Tensor, compile,
};

/// Makes the same tensors on any device. Their values are exact in every float.
struct Inputs<'a> {
    device: &'a Device,
    dtype: DType,
    state: Cell<u32>,
}

impl Inputs<'_> {
    fn next(&self, shape: &[usize]) -> Result<Tensor> {
        let draw = |_| {
            self.state.set(
                self.state
                    .get()
                    .wrapping_mul(1_664_525)
                    .wrapping_add(1_013_904_223),
            );
            let whole = (self.state.get() >> 26) as f32 - 32.0;
            if self.dtype.is_float() {
                whole / 32.0
            } else {
                whole
            }
        };
        let values: Vec<f32> = (0..shape.iter().product()).map(draw).collect();
        Tensor::from_slice(&values, shape, self.device)?.to_dtype(self.dtype)
    }
}

/// Compares `compute` at every level with the plain plugin, which computes floats as f64.
fn check(name: &str, dtypes: &[DType], compute: impl Fn(&Inputs<'_>) -> Result<Tensor>) {
    let run = |device: &Device, dtype| -> Result<Vec<f64>> {
        compute(&Inputs {
            device,
            dtype,
            state: Cell::new(1),
        })?
        .to_dtype(DType::F64)?
        .to_vec()
    };
    let plain = Device::open("ndarray").unwrap();
    let floats = run(&plain, DType::F64).unwrap();
    for &dtype in dtypes {
        let expected = if dtype.is_float() {
            floats.clone()
        } else {
            run(&plain, dtype).unwrap()
        };
        let largest = expected
            .iter()
            .fold(0f64, |largest, value| largest.max(value.abs()));
        let tolerance = largest
            * match dtype {
                DType::BF16 => 4e-3,
                DType::F16 => 5e-4,
                DType::F32 => 2e-6,
                DType::F64 => 1e-13,
                _ => 0.0,
            };
        for level in simd_levels() {
            let found = run(&open(level, 3), dtype).unwrap();
            assert_eq!(found.len(), expected.len());
            for (at, (found, expected)) in found.iter().zip(&expected).enumerate() {
                let is_close = (found - expected).abs() <= tolerance;
                assert!(
                    is_close,
                    "{name}, {dtype}, {level}: [{at}] is {found}, not {expected}"
                );
            }
        }
    }
}

const FLOATS: &[DType] = &[DType::F32, DType::BF16, DType::F16, DType::F64];
const NUMBERS: &[DType] = &[DType::F32, DType::BF16, DType::F64, DType::I8, DType::I64];

#[test]
fn products() {
    let thin = [
        [1, 701, 333],
        [3, 130, 75],
        [4, 67, 1100],
        [9, 1100, 70],
        [301, 1, 90],
    ];
    for [m, n, k] in thin
        .into_iter()
        .chain([[53, 211, 1030], [1100, 35, 21], [29, 1093, 64]])
    {
        let name = format!("{m} × {n} × {k}");
        check(&name, NUMBERS, |x| {
            x.next(&[m, k])?.matmul(&x.next(&[k, n])?)
        });
        check(&name, NUMBERS, |x| {
            x.next(&[k, m])?.t()?.matmul(&x.next(&[n, k])?.t()?)
        });
        check(&name, FLOATS, |x| {
            let (weight, bias) = (x.next(&[n, k])?, x.next(&[n])?);
            x.next(&[m, k])?
                .linear_activated(&weight, Some(&bias), Activation::Gelu)
        });
    }
    check("one feature", &[DType::F32, DType::F64], |x| {
        let (weight, bias) = (x.next(&[1, 70])?, x.next(&[1])?);
        let layer =
            compile(move |x| Ok(vec![x[0].linear(&weight, Some(&bias))?.relu()?.add(&x[1])?]));
        Ok(layer
            .call([x.next(&[301, 70])?, x.next(&[301, 1])?])?
            .remove(0))
    });
    check("one feature, transposed", FLOATS, |x| {
        x.next(&[70, 301])?
            .t()?
            .linear(&x.next(&[1, 70])?, Some(&x.next(&[1])?))
    });
    check("batches", NUMBERS, |x| {
        x.next(&[5, 1, 20, 33])?.matmul(&x.next(&[3, 33, 50])?)
    });
}

/// Such rows are read where they lie, as a quantised convolution's filters are.
#[test]
fn integer_rows_by_weights_with_no_zero_point() {
    for (dtype, zero) in [(DType::U8, 0), (DType::I8, 0), (DType::I8, -128)] {
        check(
            &format!("{dtype} from {zero}"),
            &[DType::I8, DType::U8],
            |x| {
                let bytes =
                    |shape: &[usize], dtype| x.next(shape)?.to_dtype(DType::I32)?.to_dtype(dtype);
                let own = if x.dtype.is_float() {
                    DType::I8
                } else {
                    x.dtype
                };
                let (weight, zeros) = (
                    bytes(&[72, 49], dtype)?.t()?,
                    Tensor::full([49], zero, dtype, x.device)?,
                );
                bytes(&[160, 72], own)?.integer_linear(&bytes(&[160], own)?, &weight, &zeros)
            },
        );
    }
}

#[test]
fn maps_and_copies() {
    for [a, b, c] in [[2, 150, 201], [3, 3000, 5], [700, 2, 3], [2, 3, 9001]] {
        for order in [[0, 1, 2], [0, 2, 1], [2, 1, 0], [1, 0, 2]] {
            let name = format!("{a} × {b} × {c} in order {order:?}");
            let view = |x: &Inputs<'_>| x.next(&[a, b, c])?.permute(order);
            check(&name, NUMBERS, |x| view(x)?.flip(0)?.contiguous());
            check(&name, NUMBERS, |x| {
                view(x)?.add(&view(x)?.select(0, 1)?.contiguous()?)
            });
            check(&name, &[DType::F32], |x| view(x)?.tril(3));
        }
    }
}

#[test]
fn one_value_for_each_row() {
    for [rows, cols] in [[300, 33], [70, 255], [3, 5001]] {
        check(&format!("{rows} × {cols}"), &[DType::F32], |x| {
            let (matrix, column) = (x.next(&[2, rows, cols])?, x.next(&[rows, 1])?.add(2)?);
            let chain = compile(|x| Ok(vec![x[0].sub(&x[1])?.mul(&x[2])?.add(&x[2])?.div(&x[3])?]));
            let inputs = [
                matrix.add(column.flip(0)?)?,
                x.next(&[2, 1, 1])?,
                x.next(&[rows, 1])?,
                column,
            ];
            Ok(chain.call(inputs)?.remove(0))
        });
    }
}

#[test]
fn large_transposes() {
    let view = |x: &Inputs<'_>| x.next(&[2, 521, 259])?.t();
    check("a copy", NUMBERS, |x| view(x)?.contiguous());
    check("a cast", &[DType::I8], |x| {
        view(x)?.flip(1)?.to_dtype(DType::I32)
    });
    check("three inputs", NUMBERS, |x| {
        view(x)?
            .gt(0)?
            .where_cond(view(x)?.select(0, 1)?, x.next(&[259, 521])?)
    });
    check("positions", &[DType::F32], |x| view(x)?.tril(3));
}

#[test]
fn results_larger_than_the_caches_are_written_to_the_element() -> Result<()> {
    let (device, rows, cols) = (Device::open("cpu")?, 2053, 4099);
    let numbers = |count| Tensor::arange(0, count, 1, DType::I32, &device);
    let x = numbers(rows * cols)?.reshape([rows, cols])?;
    let assert_holds = |found: Tensor, value: &dyn Fn(i64, i64) -> i64| -> Result<()> {
        let width = found.size(1)? as i64;
        let expected = (0..found.numel() as i64).map(|at| value(at / width, at % width));
        assert!(
            found
                .to_dtype(DType::I64)?
                .to_vec::<i64>()?
                .into_iter()
                .eq(expected),
            "{}",
            found.fact()
        );
        Ok(())
    };
    assert_holds(x.add(numbers(cols)?)?, &|row, col| row * cols + 2 * col)?;
    let (floats, row) = (
        x.to_dtype(DType::F32)?,
        numbers(cols)?.to_dtype(DType::F32)?,
    );
    assert_holds(floats.sub(row)?, &|row, _| row * cols)?;
    assert_holds(x.t()?.mul(2)?, &|row, col| 2 * (col * cols + row))?;
    let padded = |row, col| {
        if (3..3 + cols).contains(&col) {
            row * cols + col - 3
        } else {
            -1
        }
    };
    assert_holds(x.pad(&[(3, 2)], -1)?, &padded)
}

#[test]
fn folds() {
    for shape in [[3, 70_001, 2], [130, 37, 67], [2, 40, 4500]] {
        for axes in [&[0][..], &[1], &[2], &[0, 2], &[0, 1], &[0, 1, 2]] {
            let name = format!("{shape:?} over {axes:?}");
            check(&name, &[DType::F32, DType::BF16, DType::I64], |x| {
                x.next(&shape)?.sum(axes)
            });
            check(&name, &[DType::F32, DType::I8], |x| {
                x.next(&shape)?.flip(1)?.min(axes)
            });
        }
    }
}

#[test]
fn rows() {
    for (shape, axis) in [([37, 2100], 1), ([300, 70], 0), ([1500, 9], 1)] {
        let name = format!("{shape:?} along {axis}");
        check(&name, &[DType::F32, DType::BF16], |x| {
            x.next(&shape)?.log_softmax(axis)
        });
        check(&name, &[DType::F32], |x| {
            x.next(&shape)?.add(1e4)?.layer_norm(None, None, 1e-5)
        });
        check(&name, NUMBERS, |x| x.next(&shape)?.argmax(axis));
        check(&name, NUMBERS, |x| x.next(&shape)?.cumsum(axis));
    }
}

#[test]
fn a_long_softmax_is_right_wherever_its_extremes_lie() -> Result<()> {
    let len = 40_001;
    check("a rising row, masked at first", &[DType::F32], |x| {
        let rise = Tensor::arange(0, len, 1, x.dtype, x.device)?.div(1024)?;
        x.next(&[2, len as usize])?
            .add(&rise)?
            .masked_fill(&rise.lt(9)?, f32::NEG_INFINITY)?
            .softmax(1)
    });
    let device = Device::open("cpu")?;
    for (usual, odd) in [
        (0.0, f32::NAN),
        (0.0, f32::INFINITY),
        (f32::NEG_INFINITY, f32::NEG_INFINITY),
    ] {
        let mut values = vec![usual; len as usize];
        values[20_000] = odd;
        let found = Tensor::from_slice(&values, [values.len()], &device)?.softmax(0)?;
        assert!(
            found.isnan()?.all(..)?.item::<bool>()?,
            "{odd} among {usual}"
        );
    }
    Ok(())
}

#[test]
fn a_long_sort_is_stable() -> Result<()> {
    let device = open(simd_levels()[0], 3);
    let x = Inputs {
        device: &device,
        dtype: DType::F32,
        state: Cell::new(1),
    }
    .next(&[200_000, 2])?;
    let column = x.select(1, 1)?.to_vec::<f32>()?;
    let mut expected: Vec<i64> = (0..200_000).collect();
    expected.sort_by(|&a, &b| column[b as usize].total_cmp(&column[a as usize]));
    assert!(x.argsort(0, true)?.select(1, 1)?.to_vec::<i64>()? == expected);
    Ok(())
}

#[test]
fn attention() {
    for [heads, groups, queries, keys] in [[2, 2, 210, 300], [6, 2, 70, 530], [6, 2, 1, 600]] {
        for variant in ["plain", "causal", "cached", "masked"] {
            let name = format!("{variant}, {queries} queries, {keys} keys");
            check(&name, &[DType::F32, DType::BF16], |x| {
                let query = x.next(&[2, queries, heads, 20])?.transpose(1, 2)?;
                let (key, value) = (
                    x.next(&[2, groups, keys, 20])?,
                    x.next(&[2, groups, keys, 16])?,
                );
                let lengths = Tensor::from_slice(&[keys as i32 - 7, 50], [2], x.device)?;
                let mask = x.next(&[2, 1, queries, keys])?.gt(0.9)?;
                let options = match variant {
                    "plain" => AttentionOptions::new(),
                    "causal" => AttentionOptions::new().causal(true),
                    "cached" => AttentionOptions::new().causal(true).lengths(&lengths),
                    _ => AttentionOptions::new().mask(&mask),
                };
                query.attention(&key, &value, &options)
            });
        }
    }
}

#[test]
fn windows() {
    let cases = [
        [70, 10, 19, 3, 1, 1],
        [3, 14, 61, 7, 2, 1],
        [6, 6, 40, 3, 1, 6],
        [3, 6, 21, 5, 2, 3],
        [4, 4, 21, 5, 3, 4],
        [600, 8, 9, 1, 1, 1],
        [33, 50, 11, 3, 1, 1],
        [21, 21, 47, 3, 2, 21],
        [17, 34, 7, 5, 1, 17],
    ];
    for [channels, filters, side, size, stride, groups] in cases {
        let name = format!("{channels} to {filters} channels of {side}², window {size}");
        check(&name, FLOATS, |x| {
            let options = ConvOptions::new()
                .stride(stride)
                .padding(size / 2)
                .groups(groups);
            let weight = x.next(&[filters, channels / groups, size, size])?;
            let input = x.next(&[2, channels, side, side + 3])?;
            input.conv2d(&weight, Some(&x.next(&[filters])?), &options)
        });
    }
    let with_epilogues = [
        [20, 9, 3, 1],
        [32, 26, 3, 1],
        [20, 9, 1, 2],
        [150, 1, 1, 2],
        // These end with one and with four pixels of a vector, and the first has two k blocks.
        [530, 7, 1, 1],
        [130, 14, 1, 1],
        [6, 9, 3, 6],
    ];
    for [channels, side, size, groups] in with_epilogues {
        let name = format!("a residual block of {channels} channels of {side}², window {size}");
        check(&name, &[DType::F32], |x| {
            let options = ConvOptions::new().padding(size / 2).groups(groups);
            let weight = x.next(&[channels, channels / groups, size, size])?;
            let bias = x.next(&[channels])?;
            let block = compile(move |x| {
                let hidden = x[0].conv2d(&weight, Some(&bias), &options)?.silu()?;
                Ok(vec![
                    hidden.conv2d(&weight, None, &options)?.add(&x[0])?.relu()?,
                ])
            });
            Ok(block.call([x.next(&[2, channels, side, side])?])?.remove(0))
        });
    }
    for size in [3, 17] {
        let options = PoolOptions::new(size).stride(2).padding(1).ceil_mode(true);
        check("max pool", FLOATS, |x| {
            x.next(&[2, 3, 40, 51])?.max_pool2d(&options)
        });
        check("average pool", FLOATS, |x| {
            x.next(&[2, 3, 40, 51])?.avg_pool2d(&options)
        });
    }
}

#[test]
fn a_small_max_pool_of_many_channels() {
    for [size, stride, height] in [[3, 2, 47], [2, 1, 7], [5, 3, 21]] {
        let options = PoolOptions::new(size).stride(stride).padding(size / 2);
        check(&format!("window {size}"), FLOATS, |x| {
            let image = x.next(&[2, height, 50, 19])?.permute([0, 3, 1, 2])?;
            image.sub(2)?.max_pool2d(&options.clone().ceil_mode(true))
        });
    }
}

#[test]
fn winograd_on_images() {
    let cases = [
        [48, 130, 17, 22, 1],
        [40, 33, 30, 41, 0],
        [32, 32, 9, 130, 3],
    ];
    for [channels, filters, height, width, padding] in cases {
        check(&format!("{height} × {width}"), &[DType::F32], |x| {
            let (weight, bias) = (x.next(&[filters, channels, 3, 3])?, x.next(&[filters])?);
            let options = ConvOptions::new().padding(padding);
            x.next(&[1, channels, height, width])?
                .conv2d(&weight, Some(&bias), &options)
        });
    }
}

#[test]
fn convolutions_along_a_line() {
    let cases = [
        [140, 70, 300, 2, 1, 1],
        [33, 40, 901, 3, 5, 1],
        [40, 33, 500, 5, 2, 1],
        [32, 32, 1000, 7, 12, 1],
        [32, 48, 300, 9, 1, 1],
        [70, 32, 333, 11, 3, 1],
        [20, 20, 1001, 5, 3, 20],
    ];
    for [channels, filters, length, size, dilation, groups] in cases {
        check(
            &format!("window {size}, dilated by {dilation}"),
            &[DType::F32],
            |x| {
                let weight = x.next(&[filters, channels / groups, size])?;
                let options = ConvOptions::new()
                    .padding(size)
                    .dilation(dilation)
                    .groups(groups);
                let layer =
                    compile(move |x| Ok(vec![x[0].conv1d(&weight, None, &options)?.add(&x[1])?]));
                let inputs = [x.next(&[2, channels, length])?, x.next(&[filters, 1])?];
                Ok(layer.call(inputs)?.remove(0))
            },
        );
    }
}

#[test]
fn threads_change_no_bit_of_a_convolution() -> Result<()> {
    for [filters, side, size, groups] in [[136, 30, 3, 1], [40, 14, 1, 1], [136, 50, 5, 136]] {
        let run = |threads| {
            let device = open(simd_levels()[0], threads);
            let waves = |shape: &[usize]| {
                let len = shape.iter().product::<usize>() as u32;
                Tensor::arange(0, len, 1, DType::F32, &device)?
                    .sin()?
                    .reshape(shape)
            };
            let weight = waves(&[filters, 136 / groups, size, size])?;
            let options = ConvOptions::new().padding(size / 2).groups(groups);
            waves(&[1, 136, side, side])?
                .conv2d(&weight, None, &options)?
                .to_vec::<f32>()
        };
        assert!(run(1)? == run(2)? && run(1)? == run(7)?, "window {size}");
    }
    Ok(())
}

#[test]
fn a_convolution_keeps_the_sign_of_an_infinity() -> Result<()> {
    let device = Device::open("cpu")?;
    let mut pixels = vec![1f32; 32 * 16 * 16];
    pixels[5 * 16 + 5] = f32::NEG_INFINITY;
    let image = Tensor::from_slice(&pixels, [1, 32, 16, 16], &device)?;
    let weight = Tensor::ones([32, 32, 3, 3], DType::F32, &device)?;
    let sums = image
        .conv2d(&weight, None, &ConvOptions::new())?
        .to_vec::<f32>()?;
    let count = |value| sums.iter().filter(|&&it| it == value).count();
    assert_eq!(
        [f32::NEG_INFINITY, 288.0].map(count),
        [32 * 9, 32 * (14 * 14 - 9)]
    );
    Ok(())
}

/// Checks each output against the largest input of its own window, when `scale` multiplies each
/// pixel. The weight has 32 filters of 40 channels, and only the last few are scaled up.
fn check_windows(
    [height, width]: [usize; 2],
    [down, across, dilation]: [usize; 3],
    scale: impl Fn(usize) -> f32,
) -> Result<()> {
    let wave = |at: usize| ((at * at % 10_007) as f32).sin();
    let pixels = height * width;
    let scaled = |at| match scale(at % pixels) {
        large if large.abs() > 1.0 && at / pixels < 35 => wave(at),
        scale => wave(at) * scale,
    };
    let image = Vec::from_iter((0..40 * pixels).map(scaled));
    let weight = Vec::from_iter((0..32 * 40 * down * across).map(|at| wave(at + 77)));
    let run = |device: &Device, dtype| {
        let weight = Tensor::from_slice(&weight, [32, 40, down, across], device)?;
        let image = Tensor::from_slice(&image, [1, 40, height, width], device)?;
        let options = ConvOptions::new().dilation(dilation);
        let sums = (image.to_dtype(dtype)?).conv2d(&weight.to_dtype(dtype)?, None, &options)?;
        sums.to_dtype(DType::F64)?.to_vec::<f64>()
    };
    let expected = run(&Device::open("cpu")?, DType::F64)?;
    let (cols, taps) = (width - (across - 1) * dilation, down * across);
    let largest = Vec::from_iter((0..expected.len() / 32).map(|at| {
        let pixel = |tap| (at / cols + tap / across) * width + at % cols + tap % across * dilation;
        let window = (0..40 * taps).map(|it| image[it / taps * pixels + pixel(it % taps)]);
        window.fold(0f64, |largest, it| largest.max(it.abs().into()))
    }));
    for level in simd_levels() {
        for (at, found) in run(&open(level, 3), DType::F32)?.into_iter().enumerate() {
            let tolerance = 3e-5 * (40.0 * taps as f64).sqrt() * largest[at % largest.len()];
            assert!(
                (found - expected[at]).abs() <= tolerance,
                "{down} × {across}, {level}: [{at}] is {found}, not {}",
                expected[at]
            );
        }
    }
    Ok(())
}

#[test]
fn an_output_depends_only_on_its_own_window() -> Result<()> {
    let cases = [
        ([22, 23], [3, 3, 1]),
        ([1, 500], [1, 2, 1]),
        ([1, 256], [1, 5, 1]),
        ([1, 900], [1, 7, 12]),
        ([1, 333], [1, 11, 3]),
    ];
    for (size, window) in cases {
        for edge in 100..104 {
            for fill in [-1e9, -1e4, 30.0, 1e-6, 0.0] {
                check_windows(size, window, |at| if at < edge { 1.0 } else { fill })?;
            }
            check_windows(size, window, |at| if at == edge { 1e7 } else { 1.0 })?;
            check_windows(size, window, |at| if at == edge { 1.0 } else { 0.0 })?;
        }
    }
    Ok(())
}

#[test]
fn a_depthwise_window_far_taller_than_its_image() {
    check("a tall window", &[DType::F32], |x| {
        let options = ConvOptions::new()
            .padding([120, 0])
            .dilation([8, 1])
            .groups(4);
        x.next(&[1, 4, 2, 50])?
            .conv2d(&x.next(&[4, 1, 31, 1])?, None, &options)
    });
}
