//! ONNX's own cases, which `xtask/onnx_cases.py` writes to the folder that `TENSORPORT_ONNX_CASES`
//! names. `TENSORPORT_ONNX_FILTER` keeps those whose name contains one of its words, which commas
//! separate. With no filter, the manual's table of ops is checked too.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Write, stderr};
use std::path::Path;
use std::{env, fs};
use tensorport_cpu as _;
use tensorport_onnx::cases::{Case, Outcome, run_all};
use tensorport_onnx::file::Document;
use tensorport_onnx::supported_ops;
use tensorport_runtime::Device;

const PAGE: &str = "../../docs/onnx-ops.md";
/// What follows this heading is generated.
const HEADING: &str = "## Table of ops\n";

/// The cases that fail, by how their names start and what else they hold. The manual says why.
const FAILING: [(&str, &str); 6] = [
    ("test_bernoulli", ""),
    ("test_image_decoder", ""),
    ("test_logsoftmax_small_log_probability", "_expanded"),
    ("test_dft_inverse", ""),
    ("test_attention_4d_causal_fp16_expanded", ""),
    (
        "test_averagepool_3d_dilations_large_count_include_pad_is_1",
        "ceil_mode_is_True",
    ),
];

fn is_known_to_fail(case: &Case) -> bool {
    FAILING
        .iter()
        .any(|it| case.name.starts_with(it.0) && case.name.contains(it.1))
}

#[test]
fn node_cases() {
    // The harness captures `eprintln!` but not the handle, so these lines show on success too.
    let announce = |line: String| writeln!(stderr(), "onnx: {line}").unwrap();
    let Some(folder) = env::var_os("TENSORPORT_ONNX_CASES") else {
        return announce("SKIPPED the node cases: TENSORPORT_ONNX_CASES is not set".into());
    };
    let filter = env::var("TENSORPORT_ONNX_FILTER").unwrap_or_default();
    let mut cases = Case::find(folder.as_ref()).unwrap();
    cases.retain(|case| filter.split(',').any(|word| case.name.contains(word)));
    assert!(!cases.is_empty(), "no case's name contains {filter}");

    let device = Device::auto().unwrap();
    let outcomes = run_all(&cases, &device, None, &|| {});
    let (mut passed, mut left_out, mut failed) = (0, 0, 0);
    for (case, outcome) in cases.iter().zip(&outcomes) {
        match outcome {
            Outcome::Passed => passed += 1,
            Outcome::LeftOut(reason) => {
                left_out += 1;
                println!("left out {}: {reason}", case.name);
            }
            Outcome::Failed(reason) => {
                failed += 1;
                println!("FAILED {}: {reason}", case.name);
            }
        }
    }
    announce(format!(
        "{device}: {passed} passed, {left_out} left out, {failed} failed"
    ));
    for (case, outcome) in cases.iter().zip(&outcomes) {
        let has_failed = matches!(outcome, Outcome::Failed(_));
        assert!(
            !has_failed || is_known_to_fail(case),
            "{}: {outcome:?}",
            case.name
        );
    }
    if filter.is_empty() && cases.iter().any(|case| case.name == "test_abs") {
        check_page(&tables(&cases, &outcomes));
    }
}

fn check_page(tables: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(PAGE);
    let page = fs::read_to_string(&path).unwrap();
    let current = format!("{}{HEADING}{tables}", page.split(HEADING).next().unwrap());
    if page != current {
        fs::write(path, current).unwrap();
        panic!("docs/onnx-ops.md was out of date and has been rewritten; commit it");
    }
}

/// A case counts for the ops of its model, unless it spells another op out as a function's body.
fn tables(cases: &[Case], outcomes: &[Outcome]) -> String {
    let supported = BTreeSet::from_iter(supported_ops());
    let mut ops = BTreeMap::<(String, String), Vec<&Outcome>>::new();
    ops.extend((supported.iter()).map(|&(domain, op)| ((domain.into(), op.into()), Vec::new())));
    let mut totals = BTreeMap::<String, usize>::new();
    for (case, outcome) in cases.iter().zip(outcomes) {
        let label = match outcome {
            Outcome::Passed => "Passed".into(),
            Outcome::LeftOut(reason) => format!("Left out for {reason}"),
            Outcome::Failed(_) => "Failed".into(),
        };
        *totals.entry(label).or_default() += 1;
        if !case.name.contains("_expanded") {
            let nodes = Document::open(&case.model).unwrap().graph.nodes;
            let used = (nodes.iter()).map(|node| (node.domain_name().into(), node.op_type.clone()));
            for op in BTreeSet::from_iter(used) {
                ops.entry(op).or_default().push(outcome);
            }
        }
    }

    let mut text = String::from("\n| Domain | Op | Cases passed |\n|---|---|---|\n");
    for ((domain, op), outcomes) in &ops {
        let passed = outcomes
            .iter()
            .filter(|it| ***it == Outcome::Passed)
            .count();
        let score = match outcomes.len() {
            _ if !supported.contains(&(domain, op)) => "Not supported".into(),
            0 => "ONNX has none".into(),
            total => format!("{passed} of {total}"),
        };
        text += &format!("| {domain} | {op} | {score} |\n");
    }
    text += &format!(
        "\n## Totals\n\n| Outcome | Of {} cases |\n|---|---|\n",
        cases.len()
    );
    for (label, count) in totals.iter().rev() {
        text += &format!("| {label} | {count} |\n");
    }
    text
}
