//! `tensorport check --onnx`

use crate::output::{print_json, print_untrusted, progress_bar};
use anyhow::{Result, ensure};
use serde_json::json;
use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::Path;
use tensorport::Device;
use tensorport::onnx::cases::{Case, Outcome, run_all};
use tensorport_conformance::matches;

pub fn run(
    folder: &Path,
    patterns: &[String],
    threads: Option<NonZero<usize>>,
    device: &Device,
    json: bool,
) -> Result<()> {
    let mut cases = Case::find(folder)?;
    for pattern in patterns {
        let is_used = cases.iter().any(|case| matches(pattern, &case.name));
        ensure!(is_used, "no case is called `{pattern}`");
    }
    if !patterns.is_empty() {
        cases.retain(|case| patterns.iter().any(|it| matches(it, &case.name)));
    }
    let bar = progress_bar("{pos} of {len} cases");
    bar.set_length(cases.len() as u64);
    let outcomes = run_all(&cases, device, threads, &|| bar.inc(1));
    drop(bar);

    let (mut left_out, mut failures) = (BTreeMap::new(), BTreeMap::new());
    for (case, outcome) in cases.iter().zip(outcomes) {
        match outcome {
            Outcome::Passed => None,
            Outcome::LeftOut(reason) => left_out.insert(&case.name, reason),
            Outcome::Failed(reason) => failures.insert(&case.name, reason),
        };
    }
    let (failed, skipped) = (failures.len(), left_out.len());
    let passed = cases.len() - failed - skipped;
    let printed = if json {
        print_json(&json!({
            "device": device.to_string(), "passed": passed, "failed": failed,
            "skipped": left_out, "failures": failures,
        }))
    } else {
        let left_out = left_out
            .iter()
            .map(|(name, why)| format!("left out {name}: {why}\n"));
        let failures = failures
            .iter()
            .map(|(name, why)| format!("FAILED {name}: {why}\n"));
        let lines = String::from_iter(left_out.chain(failures));
        print_untrusted(&format!(
            "{lines}{device}: {passed} passed, {failed} failed, {skipped} left out\n"
        ))
    };
    ensure!(failed == 0, "{failed} cases failed on {device}");
    printed
}
