//! What `compile` folds into linear layers, where the device has the kernel.

use crate::quantized::random_weights;
use crate::support::{floats, with_composites};
use tensorport_runtime::plugin::{Op, Request};
use tensorport_runtime::{Activation, DType, Generator, QuantizedTensor, Result, Tensor, compile};

struct Weights {
    blocks: [QuantizedTensor; 2],
    floats: [Tensor; 2],
    norm: Tensor,
}

impl Weights {
    fn quantized(&self, x: &Tensor, which: usize) -> Result<Tensor> {
        x.quantized_linear(&self.blocks[which], None)
    }

    fn float(&self, x: &Tensor, which: usize) -> Result<Tensor> {
        x.linear(&self.floats[which], None)
    }

    fn normed(&self, x: &Tensor) -> Result<Tensor> {
        x.rms_norm(Some(&self.norm), 0.5)
    }
}

type Function = fn(&Tensor, &Weights) -> Result<Tensor>;

/// The kernels of its plans for one row and for several, which give the eager results.
fn kernels(accepts: fn(&Request) -> bool, function: Function) -> String {
    let of_rows = |rows| -> Result<String> {
        let (device, random) = (with_composites(accepts), Generator::new(1));
        let draw = |shape: &[usize]| random.randn(shape, DType::F32, &device);
        let blocks = || random_weights(&[32, 32], &random, &device);
        let weights = Weights {
            blocks: [blocks()?, blocks()?],
            floats: [draw(&[32, 32])?, draw(&[32, 32])?],
            norm: draw(&[32])?,
        };
        let x = draw(&[1, rows, 32])?;
        let expected = function(&x, &weights)?;
        let compiled = compile(move |x| Ok(vec![function(&x[0], &weights)?]));
        assert_eq!(floats(&compiled.call([x.clone()])?[0]), floats(&expected));
        let plan = compiled.plan(&[x])?.to_string();
        let name = |line: &str| {
            Some(
                line.split_once("double:0  ")?
                    .1
                    .split_once(" ->")?
                    .0
                    .to_owned(),
            )
        };
        Ok(Vec::from_iter(plan.lines().filter_map(name)).join(", "))
    };
    let [one, several] = [1, 3].map(|rows| of_rows(rows).unwrap());
    assert_eq!(one, several);
    one
}

fn fused(function: Function) -> String {
    kernels(|_| true, function)
}

fn halves(y: Tensor, gate: usize) -> Result<Tensor> {
    let halves = y.chunk(2, -1)?;
    halves[gate].silu()?.mul(&halves[1 - gate])
}

#[test]
fn a_quantized_layer_takes_an_epilogue() {
    let layer: Function = |x, w| w.quantized(x, 0)?.add(&w.norm)?.relu()?.add(x);
    assert_eq!(fused(layer), "quantized-linear(q8_0 bias relu residual)");
    let no_residual = |it: &Request| !matches!(it.op, Op::QuantizedLinear { residual: true, .. });
    assert_eq!(
        kernels(no_residual, layer),
        "quantized-linear(q8_0 bias relu), map(add)"
    );
}

#[test]
fn a_gated_unit_is_found_in_two_layers_and_in_the_halves_of_one() {
    let quantized: [Function; 4] = [
        |x, w| w.quantized(x, 0)?.silu()?.mul(w.quantized(x, 1)?),
        |x, w| w.quantized(x, 0)?.mul(w.quantized(x, 1)?.silu()?),
        |x, w| halves(w.quantized(x, 0)?, 0),
        |x, w| halves(w.quantized(x, 0)?, 1),
    ];
    assert_eq!(quantized.map(fused), ["gated-linear(q8_0 silu)"; 4]);
    let float: [Function; 2] = [
        |x, w| {
            x.linear_activated(&w.floats[0], None, Activation::Silu)?
                .mul(w.float(x, 1)?)
        },
        |x, w| halves(w.float(x, 0)?, 0),
    ];
    assert_eq!(float.map(fused), ["gated-linear(silu)"; 2]);
}

#[test]
fn what_only_resembles_a_gated_unit_is_left_alone() {
    let others: [Function; 9] = [
        |x, w| w.float(x, 0)?.mul(w.float(x, 1)?),
        |x, w| w.float(x, 0)?.silu()?.add(w.float(x, 1)?),
        |x, w| w.float(x, 0)?.silu()?.mul(w.float(x, 1)?.silu()?),
        |x, w| w.float(x, 0)?.silu()?.mul(w.quantized(x, 1)?),
        |x, w| w.float(x, 0)?.silu()?.mul(w.float(&x.neg()?, 1)?),
        |x, w| {
            w.float(x, 0)?
                .silu()?
                .mul(x.linear(&w.floats[1], Some(&w.norm))?)
        },
        |x, w| w.float(x, 0)?.silu()?.mul(w.float(x, 1)?.flip(-1)?),
        |x, w| {
            w.float(x, 0)?
                .silu()?
                .mul(w.float(x, 1)?)?
                .sub(w.float(x, 1)?)
        },
        |x, w| {
            let y = w.float(x, 0)?;
            y.slice(-1, .., 2)?.silu()?.mul(y.slice(-1, 1.., 2)?)
        },
    ];
    for plan in others.map(fused) {
        assert!(!plan.contains("gated"), "{plan}");
    }
    let declines = |it: &Request| !matches!(it.op, Op::GatedLinear { .. });
    let plan = kernels(declines, |x, w| w.float(x, 0)?.silu()?.mul(w.float(x, 1)?));
    assert_eq!(plan, "linear(silu), linear, map(mul)");
}

#[test]
fn a_norm_goes_into_its_readers_if_all_are_layers_that_take_it() {
    let unit: Function = |x, w| halves(w.quantized(&w.normed(x)?, 0)?, 0);
    assert_eq!(fused(unit), "normed(gated-linear(q8_0 silu))");
    let two: Function = |x, w| {
        w.float(&w.normed(x)?, 0)?
            .sub(w.quantized(&w.normed(x)?, 0)?)
    };
    assert_eq!(
        fused(two),
        "normed(linear), normed(quantized-linear(q8_0)), map(sub)"
    );

    let only_floats = |it: &Request| !it.op.to_string().starts_with("normed(quantized");
    let plans = [
        kernels(only_floats, two),
        fused(|x, w| w.float(&w.normed(x)?, 0)?.sub(w.normed(x)?)),
        fused(|x, w| w.float(&w.normed(x)?.flip(-1)?, 0)),
        fused(|x, w| w.float(&x.layer_norm(Some(&w.norm), None, 0.5)?, 0)),
        fused(|x, w| {
            let halves = x
                .reshape([-1, 16])?
                .rms_norm(Some(&w.norm.narrow(0, 0, 16)?), 0.5)?;
            w.float(&halves.reshape([-1, 32])?, 0)
        }),
    ];
    for plan in plans {
        assert!(!plan.contains("normed"), "{plan}");
    }
}
