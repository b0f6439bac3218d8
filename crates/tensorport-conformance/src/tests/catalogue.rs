//! The catalogue is complete, and says what the documentation says.

use crate::case::{Body, Expect, Trial};
use crate::input::View;
use crate::random::Random;
use crate::sample::Sample;
use crate::suite::all_cases;
use crate::tolerance::Tolerance;
use std::collections::{BTreeMap, BTreeSet, HashSet};

#[test]
fn names_are_unique_and_safe_in_a_shell() {
    let mut seen = HashSet::new();
    let is_safe = |c: char| c.is_ascii_alphanumeric() || "/_-+.".contains(c);
    let names = all_cases(0).into_iter().map(|case| case.name);
    let bad: Vec<_> = names
        .filter(|name| !seen.insert(name.clone()) || !name.chars().all(is_safe))
        .collect();
    assert_eq!(bad, [""; 0]);
}

#[test]
fn every_op_has_every_view_in_each_of_its_dtypes() {
    let (mut pairs, mut covered) = (BTreeSet::new(), HashSet::new());
    for case in all_cases(0) {
        if let Body::Call(Trial {
            inputs,
            expect: Expect::Oracle,
            ..
        }) = &case.body
            && let Some(first) = inputs.first()
        {
            pairs.insert((case.op, case.dtype));
            covered.insert((case.op, case.dtype, first.view as usize));
        }
    }
    pairs.retain(|&(op, dtype)| {
        View::ALL
            .iter()
            .any(|&view| !covered.contains(&(op, dtype, view as usize)))
    });
    assert_eq!(pairs, BTreeSet::new());
}

#[test]
fn the_oracle_gives_the_known_answers() {
    let mut checked = 0;
    for case in all_cases(0) {
        let Body::Call(
            trial @ Trial {
                call,
                inputs,
                expect: Expect::Known(..),
                ..
            },
        ) = &case.body
        else {
            continue;
        };
        let inputs: Vec<_> = inputs
            .iter()
            .map(|input| input.generate(&mut Random::new(0, "")))
            .collect();
        let known = &trial.answers(case.dtype, &inputs)[0];
        let known = known.map(known.dtype, |answer| answer.value);
        let verdict = call
            .spec()
            .tolerance
            .check(&known, &call.oracle(&inputs, case.dtype)[0]);
        assert_eq!(verdict, Ok(()), "{}", case.name);
        checked += 1;
    }
    assert!(checked > 100);
}

#[test]
fn the_seed_chooses_the_random_cases() {
    let calls = |seed| Vec::from_iter(all_cases(seed).iter().map(|case| case.body.to_string()));
    assert!(calls(1) == calls(1) && calls(1) != calls(2));
}

#[test]
fn each_sample_has_every_op_and_kind_and_together_they_have_every_case() {
    let names = |sample: Sample| {
        let mut cases = all_cases(0);
        sample.retain(&mut cases);
        BTreeSet::from_iter(cases.into_iter().map(|case| case.name))
    };
    let kinds = |names: &BTreeSet<String>| {
        let words = [
            "edge",
            "special",
            "empty",
            "transposed",
            "compiled",
            "hidden",
            "refuses",
        ];
        let kind = |name: &String| {
            let [op, _, label] = name.split('/').collect::<Vec<_>>()[..] else {
                panic!("{name}")
            };
            (
                op.to_owned(),
                words.into_iter().find(|word| label.starts_with(word)),
            )
        };
        BTreeSet::from_iter(names.iter().map(kind))
    };
    let (whole, mut together) = (names(Sample::default()), BTreeSet::new());
    assert_eq!(whole.len(), all_cases(0).len());
    for part in 1..=8 {
        let part = names(format!("{part}/8").parse().unwrap());
        assert!(part.len() < whole.len() / 5 && kinds(&part) == kinds(&whole));
        together.extend(part);
    }
    assert!(together == whole);
}

#[test]
fn a_sample_that_names_no_part_is_refused() {
    for text in ["3", "0/8", "9/8", "1/0", "a/b", "1/2/3"] {
        assert!(
            text.parse::<Sample>()
                .unwrap_err()
                .to_string()
                .contains("as in 3/8"),
            "{text}"
        );
    }
}

/// The manual is not part of the packaged crate, so it is read when the test runs.
#[test]
fn the_manual_publishes_these_tolerances() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/conformance.md");
    let manual = std::fs::read_to_string(path).unwrap();
    let table = manual
        .lines()
        .skip_while(|line| !line.starts_with("| Ops |"))
        .skip(2);
    let mut published = BTreeMap::new();
    for row in table.take_while(|line| line.starts_with('|')) {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let [epsilons, roundings] = [2, 3].map(|column| cells[column].parse().unwrap());
        for op in cells[1].split(", ") {
            let earlier = published.insert(
                op,
                Tolerance {
                    epsilons,
                    roundings,
                },
            );
            assert_eq!(earlier, None, "{op} is listed twice");
        }
    }
    let cases = all_cases(0);
    for op in published.keys() {
        assert!(cases.iter().any(|case| case.op == *op), "{op} is unknown");
    }
    for case in cases {
        if let Body::Call(Trial { call, .. }) = case.body {
            let published = published.get(case.op).copied().unwrap_or_default();
            assert_eq!(call.spec().tolerance, published, "{}", case.name);
        }
    }
}
