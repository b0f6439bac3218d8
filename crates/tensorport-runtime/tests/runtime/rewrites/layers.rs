//! The spellings of norms, activations and batch norm.

use super::{Function, becomes, compiled, constant, device, examples, is_not};
use tensorport_runtime::{ConvOptions, DType, Pass, Result, Tensor, compile};

const TOKENS: &[&str] = &["b,s,8,f32"];
const HALVES: &[&str] = &["b,s,8,f16"];
const IMAGES: &[&str] = &["b,4,5,6,f32"];

fn centered(x: &Tensor) -> Result<Tensor> {
    x.sub(x.mean_keepdim(-1)?)
}

fn spread(x: &Tensor) -> Result<Tensor> {
    x.pow(2)?.mean_keepdim(-1)?.add(0.1)
}

fn layer_norm(x: &[Tensor]) -> Result<Tensor> {
    let deviation = centered(&x[0])?;
    let normal = deviation.div(spread(&deviation)?.sqrt()?)?;
    normal
        .mul(constant(&x[0], 1, &[8])?)?
        .add(constant(&x[0], 2, &[1, 1, 8])?)
}

#[test]
fn norms_are_found() {
    becomes(&["norm"], TOKENS, layer_norm);
    becomes(&["norm"], HALVES, layer_norm);
    becomes(&["norm"], TOKENS, |x| {
        let variance = centered(&x[0])?.square()?.sum_keepdim(-1)?.mul(0.125)?;
        let weighted = constant(&x[0], 1, &[8])?.mul(centered(&x[0])?)?;
        weighted.mul(variance.add(0.1)?.pow(-0.5)?)
    });
    becomes(&["norm"], TOKENS, |x| spread(&x[0])?.rsqrt()?.mul(&x[0]));
    becomes(&["norm"], TOKENS, |x| {
        let normal = x[0].mul(spread(&x[0])?.sqrt()?.reciprocal()?)?;
        constant(&x[0], 1, &[8])?.mul(normal)
    });
    becomes(&["norm"], TOKENS, |x| {
        let x = x[0].t()?;
        let count = Tensor::from_dim(&x.dim(-1)?, x.dtype(), x.device())?;
        x.div(x.square()?.sum_keepdim(-1)?.div(count)?.add(0.1)?.sqrt()?)
    });
    becomes(&["softmax"], &["b,s,t,f32"], |x| {
        let powers = x[0].sub(x[0].max_keepdim(-1)?)?.exp()?;
        powers.div(powers.sum_keepdim(-1)?)
    });
}

#[test]
fn what_only_looks_like_a_norm_stays() {
    let stays = |function| is_not("norm", &["8,8,8,f32"], function);
    stays(|x| x[0].div(spread(&centered(&x[0])?)?.sqrt()?));
    stays(|x| x[0].div(spread(&x[0])?));
    stays(|x| x[0].div(x[0].square()?.mean_keepdim(1)?.add(0.1)?.sqrt()?));
    stays(|x| x[0].div(x[0].square()?.mean(-1)?.add(0.1)?.sqrt()?));
    stays(|x| x[0].div(x[0].square()?.sum_keepdim(-1)?.div(7)?.add(0.1)?.sqrt()?));
    becomes(&["norm", "map"], &["b,8,8,f32"], |x| {
        x[0].rms_norm(None, 0.1)?.mul(constant(&x[0], 1, &[8, 1])?)
    });
    becomes(&["norm", "map"], TOKENS, |x| {
        layer_norm(x)?.mul(constant(&x[0], 3, &[8])?)
    });
}

fn layer(x: &[Tensor]) -> Result<Tensor> {
    x[0].matmul(&constant(&x[0], 1, &[8, 5])?)?
        .add(constant(&x[0], 2, &[5])?)
}

fn gelu(x: &[Tensor]) -> Result<Tensor> {
    let y = layer(x)?;
    y.mul(y.div(2f64.sqrt())?.erf()?.add(1)?)?.mul(0.5)
}

#[test]
fn activations_reach_the_layer_before_them() {
    becomes(&["linear"], TOKENS, gelu);
    becomes(&["linear"], HALVES, gelu);
    becomes(&["linear"], TOKENS, |x| {
        let y = layer(x)?;
        y.mul(0.5f64.sqrt())?.erf()?.mul(0.5)?.add(0.5)?.mul(&y)
    });
    becomes(&["linear"], TOKENS, |x| {
        let y = layer(x)?;
        let inner = y.add(y.pow(3)?.mul(0.044715)?)?.mul(0.7978845608)?;
        y.mul(0.5)?.mul(inner.tanh()?.add(1)?)
    });
    becomes(&["linear"], TOKENS, |x| {
        let y = layer(x)?;
        let inner = y
            .mul(0.7978845608)?
            .mul(y.mul(0.044715)?.mul(&y)?.add(1)?)?;
        y.mul(inner.tanh()?.add(1)?.div(2)?)
    });
    becomes(&["linear"], TOKENS, |x| {
        let y = layer(x)?;
        y.sigmoid()?.mul(y)
    });
}

#[test]
fn other_activations_stay() {
    fn gated(y: Tensor, scale: f64, gate: fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
        gate(&y.mul(scale)?)?.mul(y)
    }
    let stays = |function| becomes(&["linear", "map"], TOKENS, function);
    stays(|x| gated(layer(x)?, 1.702, Tensor::sigmoid));
    stays(|x| gated(layer(x)?, 0.707, |y| y.erf()?.add(1)?.mul(0.5)));
    stays(|x| gated(layer(x)?, 0.5f64.sqrt(), |y| y.erf()?.add(1)));
}

fn conv(x: &[Tensor], bias: Option<&Tensor>) -> Result<Tensor> {
    x[0].conv2d(
        &constant(&x[0], 1, &[6, 2, 2, 1])?,
        bias,
        &ConvOptions::new().groups(2),
    )
}

fn batch_norm(x: &[Tensor]) -> Result<Tensor> {
    let [bias, mean, variance, weight, shift] =
        [2, 3, 4, 5, 6].map(|seed| constant(&x[0], seed, &[6]).unwrap());
    conv(x, Some(&bias))?.batch_norm(&mean, &variance, Some(&weight), Some(&shift), 0.1)
}

#[test]
fn a_scale_and_a_shift_are_folded_into_a_convolution() {
    becomes(&["conv"], IMAGES, batch_norm);
    becomes(&["conv", "map"], &["b,4,5,6,f16"], batch_norm);
    becomes(&["conv"], IMAGES, |x| {
        let scaled = constant(&x[0], 2, &[1, 6, 1, 1])?.mul(conv(x, None)?)?;
        scaled.add(constant(&x[0], 3, &[6, 1, 1])?)?.div(3)?.relu()
    });
    becomes(&["conv-transpose"], IMAGES, |x| {
        let weight = constant(&x[0], 1, &[4, 4, 2, 2])?;
        let y = x[0].conv_transpose2d(&weight, None, &ConvOptions::new())?;
        y.mul(constant(&x[0], 2, &[4, 1, 1])?)
    });

    let stays = |function| becomes(&["conv", "map"], IMAGES, function);
    stays(|x| conv(x, None)?.mul(constant(&x[0], 2, &[6])?));
    stays(|x| conv(x, None)?.rsub(1));
    stays(|x| {
        let y = conv(x, None)?;
        y.mul(2)?.maximum(y)
    });
}

#[test]
fn traces_at_other_sizes_share_the_folded_weights() -> Result<()> {
    let device = device();
    let image = |side| examples(&["1,64,s,s,f32"], [1, side, 1], &device);
    let weight = constant(&image(1)?[0], 1, &[64, 64, 1, 1])?;
    let function = compile(move |x| {
        Ok(vec![
            x[0].conv2d(&weight, None, &ConvOptions::new())?.mul(2)?,
        ])
    });
    function.plan(&image(1)?)?;
    let before = device.memory().live;
    function.plan(&image(2)?)?;
    assert_eq!((function.traces(), device.memory().live), (2, before));
    Ok(())
}

#[test]
fn each_pass_can_be_switched_off() -> Result<()> {
    let device = device();
    let cases: [(_, _, super::Function); 4] = [
        (Pass::Norms, TOKENS, layer_norm),
        (Pass::Activations, TOKENS, gelu),
        (Pass::BatchNorm, IMAGES, batch_norm),
        (Pass::Views, TOKENS, |x| {
            x[0].t()?.flatten(1, 2)?.reshape([2, 8, 3])
        }),
    ];
    for (pass, facts, function) in cases {
        let inputs = examples(facts, [2, 3, 1], &device)?;
        let kernels = compiled(function).plan(&inputs)?.kernel_count();
        assert!(
            compiled(function)
                .without(pass)
                .plan(&inputs)?
                .kernel_count()
                > kernels,
            "{pass:?}"
        );
    }
    Ok(())
}

#[test]
fn a_scale_near_1_is_no_part_of_an_activation() -> Result<()> {
    let functions: [Function; 3] = [
        |x| x[0].silu()?.mul(0.992),
        |x| x[0].gelu()?.mul(1.009),
        |x| x[0].mul(x[0].mul(0.992)?.sigmoid()?)?.mul(0.992),
    ];
    let x = Tensor::full([4], 6.0, DType::BF16, &device())?;
    for function in functions {
        let found = compiled(function).call([x.clone()])?.remove(0);
        assert_eq!(
            found.to_bytes()?,
            function(std::slice::from_ref(&x))?.to_bytes()?
        );
    }
    Ok(())
}

#[test]
fn a_scale_that_would_spoil_the_weights_is_not_folded() -> Result<()> {
    fn conv(x: &Tensor) -> Result<Tensor> {
        let weight = Tensor::full([2, 1, 3, 3], 1e-3, x.dtype(), x.device())?;
        x.conv2d(&weight, None, &ConvOptions::new())
    }
    let cases: [(DType, Function); 2] = [
        (DType::F16, |x| conv(&x[0])?.div(6e4)),
        (DType::F32, |x| conv(&x[0])?.div(0)),
    ];
    for (dtype, function) in cases {
        let x = Tensor::full([1, 1, 4, 4], 1000, dtype, &device())?;
        let found = compiled(function).call([x.clone()])?.remove(0);
        assert_eq!(found.to_bytes()?, function(&[x])?.to_bytes()?);
    }
    Ok(())
}
