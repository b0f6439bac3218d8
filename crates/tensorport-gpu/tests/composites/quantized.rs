//! Quantised weights and experts.

use crate::harness::{check, check_quantized, is_reference, noise, tensor};
use crate::sampled;
use tensorport_conformance::Sample;
use tensorport_core::BlockFormat::{self, *};
use tensorport_core::DType::{self, *};
use tensorport_core::{Result, f16, quant::Scale};
use tensorport_runtime::{QuantizedTensor, Tensor, compile};

fn random(at: usize) -> usize {
    let mixed = (at as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 40) as usize
}

/// The bytes of random blocks with small scales, for weights of this shape.
fn blocks(shape: &[usize], format: BlockFormat, seed: usize) -> Tensor {
    let layout = format.layout();
    let mut shape = shape.to_vec();
    *shape.last_mut().unwrap() = format.row_bytes(shape[shape.len() - 1]).unwrap();
    tensor(&shape, U8, |at| {
        let (block, byte) = (at / layout.bytes, at % layout.bytes);
        let half = |offset: usize| {
            let value = (random(block + offset + seed) % 2000) as f32 * 1e-6 - 1e-3;
            f16::from_f32(value).to_le_bytes()[byte - offset]
        };
        let is_in = |offset: usize| (offset..offset + 2).contains(&byte);
        f32::from(match (layout.scale, layout.min) {
            (Scale::F16(offset), _) if is_in(offset) => half(offset),
            (_, Some(offset)) if is_in(offset) => half(offset),
            (Scale::Exponent(offset), _) if byte == offset => 118 + (random(block) % 4) as u8,
            _ => random(at + (seed << 32)) as u8,
        })
    })
}

/// Activations that lose nothing when they are quantised, so the usual tolerance holds: multiples
/// of a power of two, with 127 times that in each 16.
fn activations(shape: &[usize], dtype: DType) -> Tensor {
    tensor(shape, dtype, |at| {
        let code = match at % 16 == random(at / 16) % 16 {
            true => 127.0,
            false => (random(at) % 255) as f32 - 127.0,
        };
        code / (128 << (random(at / 32) % 3)) as f32
    })
}

/// Under `TENSORPORT_SAMPLE`, only some.
fn formats() -> impl Iterator<Item = BlockFormat> {
    Sample::from_env().unwrap().pick(BlockFormat::ALL.to_vec())
}

fn quantized(bytes: &Tensor, format: BlockFormat) -> Result<QuantizedTensor> {
    QuantizedTensor::new(bytes.clone(), format)
}

/// Enough for several strips, of which the last is short if blocks are.
fn long_k(format: BlockFormat) -> usize {
    1120usize.next_multiple_of(format.layout().len)
}

/// Runs `function` compiled, with copies of `weights` as its constants. On a GPU the plan must be
/// these ops, and must have packed each weight.
fn compiled(
    ops: &[&str],
    inputs: &[Tensor],
    weights: &[Tensor],
    function: impl Fn(&[Tensor], &[Tensor]) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Tensor> {
    let weights = weights
        .iter()
        .map(Tensor::copy)
        .collect::<Result<Vec<_>>>()?;
    let step = compile(move |inputs| Ok(vec![function(&inputs, &weights)?]));
    if !is_reference(&inputs[0]) {
        let plan = step.plan(inputs)?.to_string();
        assert!(ops.iter().all(|op| plan.contains(op)), "{plan}");
        assert!(plan.contains("with packed weights"), "{plan}");
        assert!(!plan.contains("unpacked"), "{plan}");
    }
    // The second call is recorded.
    step.call(inputs.to_vec())?;
    Ok(step.call(inputs.to_vec())?.remove(0))
}

#[test]
fn every_format_is_dequantized_and_looked_up() {
    for format in formats() {
        let table = blocks(&[19, long_k(format)], format, 0);
        let indices = tensor(&[11], I64, |at| (at * 7 % 19) as f32);
        let inputs = [table, indices];
        check(&inputs, |x| quantized(&x[0], format)?.dequantize(F32));
        check(&inputs, |x| quantized(&x[0], format)?.rows(&x[1], BF16));
    }
}

#[test]
fn every_format_has_a_gemv_and_a_gemm() {
    for format in formats() {
        let k = long_k(format);
        for m in [1, 50] {
            let inputs = [activations(&[m, k], F32), blocks(&[43, k], format, 0)];
            check(&inputs, |x| {
                x[0].quantized_linear(&quantized(&x[1], format)?, None)
            });
        }
    }
}

#[test]
fn quantized_layers_of_every_proportion() {
    // The longest rows outgrow shared memory, and the largest weights a binding.
    let sizes = [
        [1, 32, 5],
        [1, 20_000, 9],
        [1, 64, 9000],
        [7, 576, 70],
        [13, 160, 5000],
        [70, 96, 300],
        [130, 32, 9000],
        [49, 4096, 140],
    ];
    for [m, k, n] in sizes {
        for dtype in sampled([F32, BF16]) {
            let (x, bias) = (activations(&[m, k], dtype), noise(&[n], dtype));
            check_quantized(&[x, blocks(&[n, k], Q8_0, 0), bias], |x| {
                x[0].quantized_linear(&quantized(&x[1], Q8_0)?, Some(&x[2]))
            });
        }
    }
}

#[test]
fn a_decoders_quantized_layers_are_one_kernel_each() {
    let (k, hidden) = (512, 300);
    // Its magnitude is the same in each 32, so that the activations stay exact.
    let scale = |at: usize| [1.0, -1.0][random(at) % 2] * (1 + at / 32 % 2) as f32;
    for (m, dtype) in [(1, F32), (1, BF16), (3, F32)] {
        let inputs = [
            activations(&[m, k], dtype),
            noise(&[m, hidden], dtype),
            tensor(&[k], dtype, scale),
            blocks(&[hidden, k], Q6_K, 1),
            blocks(&[hidden, k], Q6_K, 2),
        ];
        let layer = |x: &Tensor, w: &Tensor| x.quantized_linear(&quantized(w, Q6_K)?, None);
        let ops = |op| if m == 1 { vec!["normed", op] } else { vec![op] };
        check(&inputs, |x| {
            compiled(&ops("gated-linear"), &x[..1], &x[2..], move |x, w| {
                let x = x[0].rms_norm(Some(&w[0]), 1e-5)?;
                layer(&x, &w[1])?.silu()?.mul(&layer(&x, &w[2])?)
            })
        });
        check(&inputs, |x| {
            compiled(&ops("quantized-linear"), &x[..2], &x[2..4], move |x, w| {
                layer(&x[0].rms_norm(Some(&w[0]), 1e-5)?, &w[1])?.add(&x[1])
            })
        });
    }
}

#[test]
fn a_gate_may_be_packed_while_what_it_multiplies_is_not() {
    let weights = [1, 2].map(|seed| blocks(&[300, 512], Q4_K, seed));
    let inputs = [&[activations(&[1, 512], F32)], &weights[..]].concat();
    check(&inputs, |x| {
        let gate = quantized(&x[2].copy()?, Q4_K)?;
        let step = compile(move |x| {
            let up = x[0].quantized_linear(&quantized(&x[1], Q4_K)?, None)?;
            Ok(vec![x[0].quantized_linear(&gate, None)?.silu()?.mul(&up)?])
        });
        step.call(x[..2].to_vec())?;
        Ok(step.call(x[..2].to_vec())?.remove(0))
    });
}

#[test]
fn a_tied_table_stays_packed_across_bindings() {
    let (count, k) = (2603, 256);
    let indices = tensor(&[9], I64, |at| (at * 1301 % count) as f32);
    let inputs = [
        activations(&[1, k], F32),
        indices,
        blocks(&[count, k], Q6_K, 0),
    ];
    check(&inputs, |x| {
        let ops = ["quantized-rows", "quantized-linear"];
        compiled(&ops, &x[..2], &x[2..], |x, w| {
            let table = quantized(&w[0], Q6_K)?;
            let rows = table.rows(&x[1], x[0].dtype())?.reshape([1, 9 * 256])?;
            Tensor::cat(&[rows, x[0].quantized_linear(&table, None)?], 1)
        })
    });
    check(&inputs[2..], |x| quantized(&x[0], Q6_K)?.dequantize(F16));
}

#[test]
fn experts_are_routed_on_the_device() {
    // Few rows go one by one, and many are sorted. The last stack outgrows a binding.
    for [tokens, count, n, k] in [[1, 6, 20, 256], [150, 7, 13, 256], [9, 5, 420, 512]] {
        // Nobody picks the first expert.
        let experts = tensor(&[tokens, 2], I64, |at| {
            (1 + random(at) % (count - 1)) as f32
        });
        for (slots, dtype) in [(1, F32), (2, BF16)] {
            let x = activations(&[tokens, slots, k], dtype);
            let stack = noise(&[count, n, k], dtype);
            check(&[x.clone(), stack, experts.clone()], |x| {
                x[0].expert_linear(&x[1], &x[2])
            });
            let stack = blocks(&[count, n, k], Q5_0, 0);
            check(&[x, stack, experts.clone()], |x| {
                x[0].quantized_expert_linear(&quantized(&x[1], Q5_0)?, &x[2])
            });
        }
    }
}
