//! Checks the oracle against results from PyTorch, which `fixtures/pytorch.py` writes.

use crate::array::Array;
use crate::call::Call;
use crate::case::Body;
use crate::value::Value;
use crate::{ops, suite::all_cases};
use serde::{Deserialize, Deserializer, de::Error};
use std::collections::BTreeSet;
use tensorport_core::DType;

#[derive(Deserialize)]
struct Recorded {
    #[serde(deserialize_with = "call")]
    call: Box<dyn Call>,
    inputs: Vec<Stored>,
    outputs: Vec<Stored>,
}

fn call<'de, D: Deserializer<'de>>(json: D) -> Result<Box<dyn Call>, D::Error> {
    ops::parse(&Deserialize::deserialize(json)?).ok_or(Error::custom("no family has this call"))
}

#[derive(Deserialize)]
struct Stored {
    dtype: DType,
    shape: Vec<usize>,
    values: String,
}

impl Stored {
    fn array(&self) -> Array {
        let parse = |word: &str| match self.dtype.is_float() {
            true => Value::Float(word.parse().unwrap()),
            false => Value::Int(word.parse().unwrap()),
        };
        let items = self.values.split_whitespace().map(parse).collect();
        Array {
            dtype: self.dtype,
            shape: self.shape.clone(),
            items,
        }
    }
}

fn recorded() -> Vec<Recorded> {
    let lines = include_str!("../../fixtures/pytorch.jsonl").lines();
    lines
        .map(|line| serde_json::from_str(line).expect(line))
        .collect()
}

/// PyTorch is held to the tolerances of a plugin, which in f64 are below a part in 10¹².
#[test]
fn pytorch_agrees_with_the_oracle() {
    let mut differences = Vec::new();
    for Recorded {
        call,
        inputs,
        outputs,
    } in recorded()
    {
        let dtype = inputs.first().unwrap_or(&outputs[0]).dtype;
        let answers = call.oracle(&Vec::from_iter(inputs.iter().map(Stored::array)), dtype);
        assert_eq!(answers.len(), outputs.len(), "{call:?}");
        for (output, answer) in outputs.iter().zip(&answers) {
            let verdict = call.spec().tolerance.check(&output.array(), answer);
            differences.extend(
                verdict
                    .err()
                    .map(|message| format!("{call:?} of {dtype}: {message}")),
            );
        }
    }
    assert!(
        differences.is_empty(),
        "PyTorch differs:\n{}",
        differences.join("\n")
    );
}

#[test]
fn every_op_that_pytorch_shares_is_recorded() {
    let recorded: BTreeSet<_> = recorded().iter().map(|row| row.call.spec().name).collect();
    let cases = all_cases(0)
        .into_iter()
        .filter(|case| matches!(case.body, Body::Call(_)));
    let missing: BTreeSet<_> = cases
        .map(|case| case.op)
        .filter(|op| !recorded.contains(op))
        .collect();
    // PyTorch draws other random numbers, and a copy has nothing to get wrong.
    assert_eq!(
        Vec::from_iter(missing),
        ["contiguous", "rand", "randint", "randn"]
    );
}
