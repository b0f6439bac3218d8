//! What `compile` recognises in a function that spells it out, and what it leaves alone.

mod attention;
mod layers;
mod projections;

use crate::support::{floats, with_composites};
use tensorport_runtime::plugin::Op;
use tensorport_runtime::{
    Bindings, Compiled, DType, Device, Generator, Result, Tensor, TensorFact, compile,
};

type Function = fn(&[Tensor]) -> Result<Tensor>;

fn device() -> Device {
    with_composites(|request| {
        matches!(
            request.op,
            Op::Attention { .. }
                | Op::MapReduce { .. }
                | Op::Norm { .. }
                | Op::Softmax { .. }
                | Op::Conv { .. }
                | Op::ConvTranspose { .. }
                | Op::Linear { .. }
        )
    })
}

/// Values that are the same at every call.
fn constant(like: &Tensor, seed: u64, shape: &[usize]) -> Result<Tensor> {
    let draw = || Generator::new(seed).rand(shape, DType::F32, like.device());
    tensorport_runtime::untraced(draw)?
        .add(0.5)?
        .to_dtype(like.dtype())
}

fn examples(facts: &[&str], [b, s, t]: [usize; 3], device: &Device) -> Result<Vec<Tensor>> {
    let (sizes, random) = (
        Bindings::new().with("b", b).with("s", s).with("t", t),
        Generator::new(1),
    );
    let example = |fact: &&str| {
        let fact: TensorFact = fact.parse()?;
        let values = random.randn(fact.shape(&sizes)?, DType::F32, device)?;
        if fact.dtype() != DType::Bool {
            return values.to_dtype(fact.dtype());
        }
        // The last entry of a batch is wholly hidden.
        let hidden = values.narrow(0, 0, 1)?.lt(f64::NEG_INFINITY)?;
        Tensor::cat(&[values.slice(0, 1.., 1)?.gt(-0.7)?, hidden], 0)
    };
    facts.iter().map(example).collect()
}

fn compiled(function: Function) -> Compiled {
    compile(move |inputs| Ok(vec![function(&inputs)?]))
}

/// The plans of a function with symbols and with none. At each size they give the eager result.
#[track_caller]
fn plans(facts: &[&str], function: Function) -> [String; 2] {
    let device = device();
    let plan = |compiled: Compiled| -> Result<String> {
        let mut plan = String::new();
        for sizes in [[1, 1, 1], [3, 4, 7], [2, 5, 3]] {
            let inputs = examples(facts, sizes, &device)?;
            let (expected, found) = (function(&inputs)?, compiled.call(inputs.clone())?.remove(0));
            assert_eq!(found.fact(), expected.fact());
            let tolerance = if found.dtype() == DType::F32 {
                2e-5
            } else {
                1e-2
            };
            let [found, expected] =
                [found, expected].map(|it| floats(&it.to_dtype(DType::F32).unwrap()));
            for (found, expected) in found.into_iter().zip(expected) {
                let is_close = (found - expected).abs() <= tolerance * expected.abs().max(1.0);
                assert!(
                    is_close || found.is_nan() && expected.is_nan(),
                    "{found} is not {expected}"
                );
            }
            plan = compiled.plan(&inputs)?.to_string();
        }
        Ok(plan)
    };
    let symbolic = compiled(function).with_input_facts(facts).unwrap();
    [plan(symbolic).unwrap(), plan(compiled(function)).unwrap()]
}

/// Checks that each plan has kernels whose lines hold these words, in order, and no other.
#[track_caller]
fn becomes(kernels: &[&str], facts: &[&str], function: Function) {
    for plan in plans(facts, function) {
        let lines = Vec::from_iter(plan.lines().filter(|line| line.contains("double:0")));
        let agrees = lines
            .iter()
            .zip(kernels)
            .all(|(line, words)| line.contains(words));
        assert!(agrees && lines.len() == kernels.len(), "{plan}");
    }
}

/// Checks that no plan has this word.
#[track_caller]
fn is_not(word: &str, facts: &[&str], function: Function) {
    for plan in plans(facts, function) {
        assert!(!plan.contains(word), "{plan}");
    }
}
