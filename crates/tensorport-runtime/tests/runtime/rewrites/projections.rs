//! Linear layers that read the same input.

use super::{compiled, constant, device, examples, plans};
use crate::support::plain;
use tensorport_runtime::{Pass, Result, Tensor};

const TOKENS: &[&str] = &["b,s,8,f32"];

/// Three spellings of a layer, with results of two widths.
fn three(x: &[Tensor]) -> Result<Tensor> {
    let x = &x[0];
    let query = x.matmul(&constant(x, 1, &[8, 4])?)?;
    let query = constant(x, 2, &[4])?.add(query)?.tanh()?;
    let key = x.matmul(&constant(x, 3, &[8, 4])?)?;
    let value = x.linear(&constant(x, 4, &[1, 8])?, Some(&constant(x, 5, &[1])?))?;
    query.mul(key)?.sub(value)
}

fn products(plan: &str) -> usize {
    let is_product = |line: &&str| line.contains("linear") || line.contains("matmul");
    plan.lines().filter(is_product).count()
}

#[test]
fn layers_with_one_input_are_one_product() {
    for facts in [TOKENS, &["b,s,8,f16"], &["s,8,f32"]] {
        for plan in plans(facts, three) {
            assert_eq!(products(&plan), 1, "{plan}");
        }
    }
}

#[test]
fn only_a_constant_for_each_column_becomes_a_bias() {
    let plans = plans(&["3,8,f32", "3,f32"], |x| {
        let layer = |seed| x[0].matmul(&constant(&x[0], seed, &[8, 3])?);
        let by_row = layer(1)?.add(constant(&x[0], 4, &[3, 1])?)?;
        let shared = layer(2)?;
        let biased = shared.add(constant(&x[0], 5, &[3])?)?;
        layer(3)?.add(&x[1])?.mul(by_row)?.mul(shared)?.div(biased)
    });
    assert_eq!(plans.map(|plan| products(&plan)), [1, 1]);
}

#[test]
fn layers_stay_apart_on_a_cpu_or_when_asked() -> Result<()> {
    let asked = compiled(three).without(Pass::Projections);
    for (function, device) in [(compiled(three), plain()), (asked, device())] {
        let plan = function.plan(&examples(TOKENS, [2, 3, 1], &device)?)?;
        assert_eq!(products(&plan.to_string()), 3, "{plan}");
    }
    Ok(())
}

#[test]
fn copies_take_at_most_an_eighth_of_the_weights() -> Result<()> {
    // Each group has 1.5 MiB of weights, and the ballast makes room for one group's copy.
    let function = compiled(|x| {
        let group = |x: &Tensor, seed| {
            let layer = |seed| x.matmul(&constant(x, seed, &[8, 1 << 14])?);
            layer(seed)?.mul(layer(seed + 1)?)?.mul(layer(seed + 2)?)
        };
        let ballast = constant(&x[0], 7, &[160, 1 << 14])?;
        (group(&x[0], 1)?.add(group(&x[0].tanh()?, 4)?)?).add(ballast)
    });
    let plan = function.plan(&examples(&["1,8,f32"], [2, 3, 1], &device())?)?;
    assert_eq!(products(&plan.to_string()), 1 + 3, "{plan}");
    Ok(())
}
