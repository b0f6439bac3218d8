//! Filters, reports, and the test harness.

use crate::faults::{self, Fault};
use std::process::{Command, Output};
use std::sync::{Arc, Mutex};
use tensorport_conformance::{DeviceOptions, Report, Route, Suite, assert_conforms};
use tensorport_core::{Backend, DType, DeviceInfo, Error, Op, Plugin, Result, register_plugin};
use tensorport_runtime::Device;

fn ndarray() -> Device {
    Device::open("ndarray").unwrap()
}

#[test]
fn filters_combine_and_progress_counts_up() {
    let calls = Arc::new(Mutex::new(Vec::new()));
    let seen = calls.clone();
    let suite = Suite::new()
        .ops(["neg", "softmax"])
        .dtypes([DType::F32])
        .cases(["*/flipped", "*/offset"]);
    let suite = suite
        .threads(3)
        .on_progress(move |done, total| seen.lock().unwrap().push((done, total)));
    let report = suite.run(&ndarray()).unwrap();

    assert_eq!(*calls.lock().unwrap(), [(1, 4), (2, 4), (3, 4), (4, 4)]);
    let routes = Vec::from_iter(
        report
            .ops
            .iter()
            .map(|(name, op)| (name.as_str(), op.route)),
    );
    assert_eq!(
        routes,
        [("neg", Route::Native), ("softmax", Route::Decomposed)]
    );
}

#[test]
fn a_filter_that_chooses_nothing_is_an_error() {
    let message = |suite: Suite| suite.run(&ndarray()).unwrap_err().to_string();
    assert!(message(Suite::new().ops(["matmull"])).contains("masked_select, matmul, max"));
    assert!(message(Suite::new().cases(["sort/i32/edge-ten-million"])).contains("no case matches"));
    assert!(message(Suite::new().cases(["exp/f32/*", "typo"])).contains("matches `typo`"));
}

#[test]
fn a_failure_comes_back_alone_with_the_same_inputs() {
    let device = faults::device(Fault::IgnoresOffset);
    let report = Suite::new()
        .seed(5)
        .cases(["sum/*/offset"])
        .run(&device)
        .unwrap();
    let failure = report
        .failures
        .iter()
        .find(|failure| failure.case == "sum/f32/offset")
        .unwrap();
    assert_eq!(
        failure.command,
        "tensorport check --device faulty --case sum/f32/offset --seed 5"
    );
    assert_eq!(
        failure.environment,
        "TENSORPORT_CASE=sum/f32/offset TENSORPORT_SEED=5"
    );

    let rerun = |seed| {
        Suite::new()
            .seed(seed)
            .cases([&failure.case])
            .run(&device)
            .unwrap()
    };
    assert_eq!(rerun(5).failures, std::slice::from_ref(failure));
    assert_ne!(rerun(6).failures[0].message, failure.message);
    assert!(rerun(5).to_string().contains(&failure.command));
}

#[test]
fn a_report_serialises_with_its_counts_first() {
    let report = faults::run(Fault::DropsNan, &["max/f32/edge-nan", "max/f32/contiguous"]);
    let json = serde_json::to_string(&report).unwrap();
    assert!(json.starts_with(r#"{"passed":1,"failed":1,"#), "{json}");
    assert!(
        json.contains(r#""max":{"route":"wrong","native":1,"#),
        "{json}"
    );
    assert_eq!(serde_json::from_str::<Report>(&json).unwrap(), report);
}

#[test]
fn requests_are_distinct_and_include_decompositions() {
    let suite = Suite::new().cases(["softmax/f32/contiguous", "softmax/f32/axis-0"]);
    let requests = suite.requests(&ndarray()).unwrap();
    assert_eq!(requests[0].op, Op::Softmax { log: false });
    assert!(requests.iter().any(|request| request.op.is_primitive()));
    assert_eq!(
        requests
            .iter()
            .collect::<std::collections::HashSet<_>>()
            .len(),
        requests.len()
    );
    assert_eq!(suite.requests(&ndarray()).unwrap(), requests);
}

struct Absent;

register_plugin!(Absent);

impl Plugin for Absent {
    fn name(&self) -> &'static str {
        "absent"
    }

    fn probe(&self) -> Result<Vec<DeviceInfo>> {
        Err(Error::unavailable(
            "absent",
            "a test pretends that its driver is missing",
        ))
    }

    fn open(&self, _: usize, _: &DeviceOptions) -> Result<Arc<dyn Backend>> {
        unreachable!("it has no device")
    }
}

#[test]
fn an_absent_device_gives_no_report() {
    assert_eq!(assert_conforms("absent", &DeviceOptions::new()), None);
}

#[test]
#[should_panic(expected = "no device is called `unlinked`")]
fn a_plugin_that_is_not_linked_is_not_skipped() {
    assert_conforms("unlinked", &DeviceOptions::new());
}

/// Runs one test of this program in a process of its own, which captures its output as usual.
fn rerun(test: &str, variables: &[(&str, &str)]) -> (bool, String) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("TENSORPORT_")) {
        command.env_remove(name);
    }
    command
        .args(["--exact", test])
        .env_remove("RUST_TEST_NOCAPTURE")
        .envs(variables.iter().copied());
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    (
        status.success(),
        String::from_utf8([stdout, stderr].concat()).unwrap(),
    )
}

#[test]
fn an_absent_device_is_skipped_by_name_unless_it_is_required() {
    let test = "running::an_absent_device_gives_no_report";
    let (passed, output) = rerun(test, &[("TENSORPORT_REQUIRE_DEVICES", "cuda")]);
    assert!(passed && output.contains("SKIPPED absent"), "{output}");
    let (passed, output) = rerun(test, &[("TENSORPORT_REQUIRE_DEVICES", "cuda, Absent")]);
    assert!(!passed && output.contains("demands absent"), "{output}");
}

#[test]
fn a_sampled_test_runs_fewer_cases_and_says_so() {
    let variables = [
        ("TENSORPORT_CASE", "exp/*/flipped"),
        ("TENSORPORT_SAMPLE", "2/2"),
    ];
    let (passed, output) = rerun("the_reference_plugin_conforms", &variables);
    assert!(
        passed && output.contains(": 2 passed") && output.contains("part 2/2"),
        "{output}"
    );
}

#[test]
fn the_environment_picks_one_case_of_a_test() {
    let variables = [
        ("TENSORPORT_CASE", "sum/f32/offset"),
        ("TENSORPORT_SEED", "5"),
    ];
    let (passed, output) = rerun("the_reference_plugin_conforms", &variables);
    assert!(
        passed && output.contains(": 1 passed") && output.contains("seed 5"),
        "{output}"
    );
}
