use tensorport_conformance::{DeviceOptions, Suite, assert_conforms, conformance_test};
use tensorport_runtime::{AttentionOptions, Device, Tensor};

conformance_test!(cuda_conforms, "libtorch-cuda");
conformance_test!(mps_conforms, "libtorch-mps");

#[test]
fn the_cpu_conforms_with_no_trip_to_the_host() {
    assert_eq!(
        assert_conforms("libtorch-cpu", &DeviceOptions::new())
            .unwrap()
            .on_host(),
        0
    );
}

/// A GPU reports a bad index late and must not race on repeated ones. The CPU does the same when it
/// is said to have a queue.
#[test]
fn the_gathers_and_scatters_of_a_gpu_conform() {
    let cpu = Device::open("libtorch-cpu").unwrap();
    let mut info = cpu.info().clone();
    info.synchronous = false;
    let queued = Device::from_backend(cpu.name().clone(), info, cpu.backend().clone());
    let report = Suite::new()
        .cases(["gather/*", "index_*", "scatter*"])
        .run(&queued)
        .unwrap();
    assert!(report.passed > 0 && report.failed == 0, "{report}");
}

#[test]
fn attention_keeps_a_nan_and_takes_any_scale() {
    let device = Device::open("libtorch-cpu").unwrap();
    let tokens = |values: [f32; 2]| Tensor::from_slice(&values, [1, 1, 2, 1], &device).unwrap();
    let attend = |query, options: AttentionOptions<'_>| {
        let memory = tokens([2.0, 4.0]);
        tokens(query)
            .attention(&memory, &memory, &options)
            .unwrap()
            .to_vec::<f32>()
            .unwrap()
    };
    let found = attend([f32::NAN, 0.0], AttentionOptions::new());
    assert!(found[0].is_nan() && found[1] == 3.0, "{found:?}");
    for scale in [0.0, -1.0] {
        let causal = AttentionOptions::new().causal(true).scale(scale);
        assert_eq!(attend([0.0, 0.0], causal), [2.0, 3.0], "scale {scale}");
    }
}
