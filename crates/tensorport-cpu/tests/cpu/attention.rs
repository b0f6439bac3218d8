//! The CPU has a kernel for a decoder's attention, and a value that is not finite reaches only the
//! queries that see its key.

use crate::open;
use tensorport_conformance::Suite;
use tensorport_cpu::simd_levels;
use tensorport_runtime::{AttentionOptions, DType, Result, Tensor};

const TOKENS: usize = 300;
const HEAD_DIM: usize = 16;
/// In the second tile of keys, and in the middle of a band of queries.
const SPOILED: usize = 271;

#[test]
fn a_hidden_value_changes_no_bit() -> Result<()> {
    for level in simd_levels() {
        let device = open(level, 2);
        let noise = |heads| Tensor::randn([1, heads, TOKENS, HEAD_DIM], DType::F32, &device);
        let (query, key, value) = (noise(2)?, noise(1)?, noise(1)?);
        let positions = Tensor::arange(0, TOKENS as i64, 1, DType::I32, &device)?;
        let earlier = positions.le(positions.unsqueeze(1)?)?;
        let is_spoiled = positions.eq(SPOILED as i64)?.unsqueeze(1)?;
        let plain = AttentionOptions::new();
        for options in [
            plain.causal(true),
            plain.mask(&earlier),
            plain.causal(true).window(40),
        ] {
            let attend = |spoiled: f32| {
                let value = value.masked_fill(&is_spoiled, spoiled)?;
                query
                    .attention(&key, &value, &options)?
                    .transpose(1, 2)?
                    .to_vec::<f32>()
            };
            let blind = SPOILED * 2 * HEAD_DIM;
            let clean = attend(0.0)?;
            for spoiled in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
                let found = attend(spoiled)?;
                assert!(
                    found[..blind] == clean[..blind],
                    "{level}: {spoiled} leaked"
                );
                let is_kept = |x: &f32| *x == spoiled || x.is_nan() && spoiled.is_nan();
                assert!(
                    found[blind..].iter().all(is_kept),
                    "{level}: {spoiled} was lost"
                );
            }
        }
    }
    Ok(())
}

#[test]
fn the_suites_decoder_attention_runs_natively() -> Result<()> {
    let suite =
        Suite::new()
            .cases(["attention/*/decoder-*"])
            .dtypes([DType::F16, DType::BF16, DType::F32]);
    let device = open(simd_levels()[0], 3);
    let report = suite.run(&device)?;
    assert_eq!(report.ops["attention"].native, report.passed, "{report}");
    assert_eq!(report.failed, 0, "{report}");
    Ok(())
}
