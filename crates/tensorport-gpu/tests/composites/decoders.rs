//! The kernels of a decoder's step: attention over a cache, and the GEMVs with their fusions.

use crate::harness::{DEVICES, check, check_unsplit, is_cramped, noise, tensor};
use crate::sampled;
use tensorport_conformance::{Sample, Suite};
use tensorport_core::DType::*;
use tensorport_runtime::{AttentionOptions, Result, Tensor, compile};

#[test]
fn the_suites_decoder_attention_runs_natively() {
    let suite = Suite::new().cases(["attention/*/decoder-softcap-*", "attention/*/decoder-all-*"]);
    let suite = suite.sample(Sample::from_env().unwrap());
    for device in DEVICES.lock().iter().filter(|it| !is_cramped(it)) {
        let report = suite.run(device).unwrap();
        assert_eq!(report.failed, 0, "{report}");
        assert_eq!(report.ops["attention"].native, report.passed, "{report}");
    }
}

#[test]
fn windows_and_i8_caches_need_no_subgroups() {
    for [s, t, d] in [[1, 40, 256], [1, 1500, 64], [70, 200, 96]] {
        for dtype in sampled([F32, BF16]) {
            let inputs = [
                noise(&[1, 6, s, d], dtype),
                noise(&[1, 1, t, d], I8),
                tensor(&[1, 1, t, d], I8, |at| (at * 7 % 201) as f32 - 100.0),
                tensor(&[1, 1, t, d / 32], F32, |at| (1 + at % 2) as f32 / 128.0),
                tensor(&[1], I32, |_| (t - 3) as f32),
            ];
            check_unsplit(&inputs, |x| {
                let scales = x[3].to_dtype(F32)?;
                let options = AttentionOptions::new().causal(true).lengths(&x[4]);
                let options = options.window(t / 2).softcap(5.0).scales(&scales, &scales);
                x[0].attention(&x[1], &x[2], &options)
            });
        }
    }
}

/// Runs `function` compiled, which on a GPU must make it one kernel.
fn fused(x: &[Tensor], function: fn(&[Tensor]) -> Result<Tensor>) -> Result<Tensor> {
    let compiled = compile(move |x: Vec<Tensor>| Ok(vec![function(&x)?]));
    if x[0].dtype() != F64 {
        assert_eq!(compiled.profile(x.to_vec())?.kernels().len(), 1);
    }
    Ok(compiled.call(x.to_vec())?.remove(0))
}

#[test]
fn one_row_takes_its_norm_and_its_gate_into_the_gemv() {
    for [k, n] in [[576, 73], [4096, 9], [37, 130], [8, 4501]] {
        for dtype in sampled([F32, BF16]) {
            let inputs = [
                noise(&[1, k], dtype),
                noise(&[k], dtype),
                noise(&[2 * n, k], dtype),
                noise(&[1, 2 * n], dtype),
            ];
            check(&inputs, |x| {
                fused(x, |x| {
                    x[0].rms_norm(Some(&x[1]), 0.25)?
                        .linear(&x[2], None)?
                        .add(&x[3])
                })
            });
            check(&inputs, |x| {
                fused(x, |x| {
                    let both = x[0].rms_norm(Some(&x[1]), 0.25)?.linear(&x[2], None)?;
                    let halves = both.chunk(2, -1)?;
                    halves[0].silu()?.mul(&halves[1])
                })
            });
        }
    }
}
