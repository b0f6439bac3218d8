//! The conformance suite at each SIMD level. One that this processor lacks is reported as skipped.

use std::io::{Write, stderr};
use tensorport_conformance::{Sample, Suite, assert_conforms};
use tensorport_runtime::{Device, DeviceOptions};

fn conforms(level: &str) {
    if !tensorport_cpu::simd_levels().contains(&level) {
        // The harness captures `eprintln!`, but not the handle.
        let _ = writeln!(stderr(), "conformance: SKIPPED cpu with {level}");
        return;
    }
    let options = DeviceOptions::new().with("simd", level);
    let report = if level == tensorport_cpu::simd_levels()[0] {
        // This level is the default, so it runs every case even when the others run a sample.
        let suite = Suite::from_env().unwrap().sample(Sample::default());
        suite
            .run(&Device::open_with("cpu", &options).unwrap())
            .unwrap()
    } else {
        assert_conforms("cpu", &options).unwrap()
    };
    assert_eq!((report.failed, report.on_host()), (0, 0), "{report}");
}

#[test]
fn avx512_vnni() {
    conforms("avx512-vnni");
}

#[test]
fn avx512() {
    conforms("avx512");
}

#[test]
fn avx_vnni() {
    conforms("avx-vnni");
}

#[test]
fn avx2() {
    conforms("avx2");
}

#[test]
fn neon_dotprod() {
    conforms("neon-dotprod");
}

#[test]
fn neon() {
    conforms("neon");
}

#[test]
fn portable() {
    conforms("portable");
}
