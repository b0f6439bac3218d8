//! The conformance suite at each SIMD level. One that this processor lacks is reported as skipped.

use std::io::{Write, stderr};
use tensorport_conformance::assert_conforms;
use tensorport_runtime::DeviceOptions;

fn conforms(level: &str) {
    if !tensorport_cpu::simd_levels().contains(&level) {
        // The harness captures `eprintln!`, but not the handle.
        let _ = writeln!(stderr(), "conformance: SKIPPED cpu with {level}");
        return;
    }
    let report = assert_conforms("cpu", &DeviceOptions::new().with("simd", level)).unwrap();
    assert_eq!(report.on_host(), 0, "{report}");
}

#[test]
fn avx512() {
    conforms("avx512");
}

#[test]
fn avx2() {
    conforms("avx2");
}

#[test]
fn neon() {
    conforms("neon");
}

#[test]
fn portable() {
    conforms("portable");
}
