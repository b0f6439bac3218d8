//! The quantised kernels, in every format and at every level, against the formats' definition.

use crate::open;
use tensorport_core::quant::{BlockFormat, Scale};
use tensorport_cpu::simd_levels;
use tensorport_runtime::{DType, Device, Error, QuantizedTensor, Result, Tensor, compile};

/// Whole panels and part of one, at every level.
const N: usize = 95;
/// One k block and a half.
const K: usize = 768;
/// A register tile of each height.
const M: usize = 15;

/// Runs `test` for each format on each level, and checks that only native kernels ran.
fn each_case(test: impl Fn(&Device, BlockFormat, &str) -> Result<()>) -> Result<()> {
    for level in simd_levels() {
        let device = open(level, 3);
        for &format in BlockFormat::ALL {
            test(&device, format, &format!("{format} with {level}"))?;
        }
        let counters = device.counters();
        assert_eq!((counters.decomposed, counters.host), (0, 0), "{level}");
    }
    Ok(())
}

fn noise(at: usize) -> u8 {
    ((at as u64 + 1).pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8
}

/// Random blocks with moderate scales, and their values. The first rows have the extreme codes.
fn weight(
    format: BlockFormat,
    rows: usize,
    device: &Device,
) -> Result<(QuantizedTensor, Vec<f32>)> {
    let (layout, row_bytes) = (format.layout(), format.row_bytes(K).unwrap());
    let extreme = |at: usize| [0xff, 0x00, 0x80, 0x7f].get(at / row_bytes).copied();
    let mut bytes =
        Vec::from_iter((0..rows * row_bytes).map(|at| extreme(at).unwrap_or(noise(at))));
    for block in bytes.chunks_mut(layout.bytes) {
        for scale in layout.min.map(Scale::F16).into_iter().chain([layout.scale]) {
            match scale {
                Scale::F16(at) => block[at + 1] = block[at + 1] & 0x87 | 0x10,
                Scale::Exponent(at) => block[at] = 116 + block[at] % 8,
            }
        }
    }
    let mut values = vec![0.0; rows * K];
    layout.dequantize(&bytes, &mut values);
    let bytes = Tensor::from_slice(&bytes, [rows, row_bytes], device)?;
    Ok((QuantizedTensor::new(bytes, format)?, values))
}

/// Values that rounding to 8 bits keeps. The first rows give the largest sums.
fn activations(rows: usize) -> Vec<f32> {
    let code = |at: usize| match (at / K, at % 32) {
        (1, _) => -127.0,
        (0, _) | (_, 5) => 127.0,
        _ => f32::from(noise(at) as i8).max(-127.0),
    };
    Vec::from_iter((0..rows * K).map(|at| code(at) / (64 << (at / 32 % 3)) as f32))
}

/// Checks one row of a result to within f32's rounding.
fn assert_products(found: &[f32], x: &[f32], weights: &[f32], case: &str) {
    for (col, (&found, weights)) in found.iter().zip(weights.chunks(K)).enumerate() {
        let terms = || {
            x.iter()
                .zip(weights)
                .map(|(&x, &w)| f64::from(x) * f64::from(w))
        };
        let (sum, size): (f64, f64) = (terms().sum(), terms().map(f64::abs).sum());
        let error = (f64::from(found) - sum).abs();
        assert!(
            error <= 2e-6 * size,
            "{case}, column {col}: {found} is not {sum}"
        );
    }
}

#[test]
fn products_are_exact_and_do_not_depend_on_rows_threads_or_packing() -> Result<()> {
    let x = activations(M);
    each_case(|device, format, case| {
        let (weight, values) = weight(format, N, device)?;
        let input = Tensor::from_slice(&x, [M, K], device)?;
        let plain = input.quantized_linear(&weight, None)?.to_vec::<f32>()?;
        for (found, x) in plain.chunks(N).zip(x.chunks(K)) {
            assert_products(found, x, &values, case);
        }
        let alone = open(case.rsplit(' ').next().unwrap(), 1);
        let serial = input
            .to_device(&alone)?
            .quantized_linear(&weight.to_device(&alone)?, None)?;
        assert!(serial.to_vec::<f32>()? == plain, "{case}");

        let (bytes, packed) = (weight.bytes().to_vec::<u8>()?, weight.clone());
        let layer = compile(move |x| Ok(vec![x[0].quantized_linear(&packed, None)?]));
        for rows in [0..M, 0..1, 1..2, 7..8, 2..5] {
            let x = [input.narrow(0, rows.start, rows.len())?];
            assert!(
                layer.plan(&x)?.to_string().contains("with packed weights"),
                "{case}"
            );
            let found = layer.call(x)?[0].to_vec::<f32>()?;
            assert!(
                found == plain[rows.start * N..rows.end * N],
                "{case}, rows {rows:?}"
            );
        }
        assert!(weight.bytes().to_vec::<u8>()? == bytes, "{case}");
        Ok(())
    })
}

#[test]
fn a_tied_table_is_looked_up_in_its_packed_form() -> Result<()> {
    let picks = [94u32, 0, 33, 64, 33];
    each_case(|device, format, case| {
        let (table, values) = weight(format, N, device)?;
        assert!(
            table.dequantize(DType::F32)?.to_vec::<f32>()? == values,
            "{case}"
        );
        let model = compile(move |x| {
            let rows = table.rows(&x[0], DType::F32)?;
            Ok(vec![rows.quantized_linear(&table, None)?, rows])
        });
        let indices = [Tensor::from_slice(&picks, [picks.len()], device)?];
        let plan = model.plan(&indices)?.to_string();
        assert_eq!(
            plan.matches("with packed weights").count(),
            2,
            "{case}: {plan}"
        );
        let expected = picks.map(|row| &values[row as usize * K..][..K]).concat();
        assert!(
            model.call(indices)?[1].to_vec::<f32>()? == expected,
            "{case}"
        );
        let refused = model.call([Tensor::from_slice(&[N as u32], [1], device)?]);
        assert!(
            matches!(refused, Err(Error::IndexOutOfRange { .. })),
            "{case}"
        );
        Ok(())
    })
}

#[test]
fn an_activation_that_is_not_finite_spoils_its_row_alone() -> Result<()> {
    each_case(|device, format, case| {
        let mut x = activations(4);
        (x[3], x[K + 700], x[2 * K + 31]) = (f32::NAN, f32::INFINITY, f32::NEG_INFINITY);
        let x = Tensor::from_slice(&x, [4, K], device)?;
        let found = x
            .quantized_linear(&weight(format, N, device)?.0, None)?
            .to_vec::<f32>()?;
        let is_right = |(at, value): (usize, &f32)| value.is_finite() == (at >= 3 * N);
        assert!(found.iter().enumerate().all(is_right), "{case}");
        Ok(())
    })
}

#[test]
fn each_token_meets_its_own_experts() -> Result<()> {
    let (count, slots, x) = (5, 2, activations(M));
    // Expert 3 gets no token.
    let picks =
        Vec::from_iter((0..M * slots).map(|at| [4, 0, 4, 1, 4, 2][usize::from(noise(at)) % 6]));
    each_case(|device, format, case| {
        let (weights, values) = weight(format, count * N, device)?;
        let bytes = weights
            .bytes()
            .reshape([count, N, format.row_bytes(K).unwrap()])?;
        let weights = QuantizedTensor::new(bytes, format)?;
        let inputs = [
            Tensor::from_slice(&x, [M, 1, K], device)?,
            Tensor::from_slice::<i32>(&picks, [M, slots], device)?,
        ];
        let floats = inputs[0].expert_linear(&weights.dequantize(DType::F32)?, &inputs[1])?;
        let plain = inputs[0]
            .quantized_expert_linear(&weights, &inputs[1])?
            .to_vec::<f32>()?;
        for result in [&plain, &floats.to_vec()?] {
            for (at, found) in result.chunks(N).enumerate() {
                let expert = &values[picks[at] as usize * N * K..];
                assert_products(found, &x[at / slots * K..][..K], expert, case);
            }
        }
        let (bytes, packed) = (weights.bytes().to_vec::<u8>()?, weights.clone());
        let layer = compile(move |x| Ok(vec![x[0].quantized_expert_linear(&packed, &x[1])?]));
        assert!(
            layer
                .plan(&inputs)?
                .to_string()
                .contains("with packed weights"),
            "{case}"
        );
        assert!(layer.call(inputs)?[0].to_vec::<f32>()? == plain, "{case}");
        assert!(weights.bytes().to_vec::<u8>()? == bytes, "{case}");
        Ok(())
    })
}

#[test]
fn a_gated_layer_of_several_m_blocks_is_one_kernel_with_the_same_bits() -> Result<()> {
    let rows = 901;
    for device in simd_levels().into_iter().map(|level| open(level, 3)) {
        let (both, _) = weight(BlockFormat::Q4_K, 2 * N, &device)?;
        let half =
            |first| QuantizedTensor::new(both.bytes().narrow(0, first, N)?.copy()?, both.format());
        let (gate, up) = (half(0)?, half(N)?);
        let gated = move |x: &Tensor| {
            x.quantized_linear(&gate, None)?
                .relu()?
                .mul(&x.quantized_linear(&up, None)?)
        };
        let x = [Tensor::from_slice(&activations(rows), [rows, K], &device)?];
        let expected = gated(&x[0].narrow(0, rows - 50, 50)?)?.to_vec::<f32>()?;
        let layer = compile(move |x| Ok(vec![gated(&x[0])?]));
        assert_eq!(layer.plan(&x)?.kernel_count(), 1);
        assert!(layer.call(x)?[0].to_vec::<f32>()?.ends_with(&expected));
    }
    Ok(())
}
