//! A function and the arithmetic around it take one pass, as does a chain of quick steps. Either
//! must give the bits of separate steps.

use crate::open;
use std::f64::consts::FRAC_1_SQRT_2;
use tensorport_cpu::simd_levels;
use tensorport_runtime::{DType, Device, Result, Tensor, compile};

/// The GELU, and the error function within it.
fn by_steps(x: &Tensor) -> Result<(Tensor, Tensor)> {
    let curve = x.mul(FRAC_1_SQRT_2)?.erf()?;
    Ok((x.mul(0.5)?.mul(&curve.add(1.0)?)?, curve))
}

fn bits(x: &Tensor) -> Result<Vec<Option<u32>>> {
    let values = x.to_vec::<f32>()?.into_iter();
    Ok(values.map(|x| (!x.is_nan()).then(|| x.to_bits())).collect())
}

/// Ordinary values, after the special ones.
fn samples(shape: [usize; 2], device: &Device) -> Result<Tensor> {
    let special = [0.0, -0.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
    let values = (5..shape[0] * shape[1]).map(|at| 4.0 * (at as f32).sin());
    Tensor::from_slice(
        &Vec::from_iter(special.into_iter().chain(values)),
        shape,
        device,
    )
}

#[test]
fn one_pass_changes_no_bit() -> Result<()> {
    let programs: [fn(&Tensor) -> Result<Tensor>; 4] = [
        |x| Ok(by_steps(x)?.0),
        // Its input is in a register, and is read last within it, or after it.
        |x| by_steps(&x.add(x)?)?.0.sub(x),
        |x| x.sin().and_then(|x| by_steps(&by_steps(&x)?.0)?.0.sub(&x)),
        // One of its steps has another reader.
        |x| by_steps(x).and_then(|(gelu, curve)| gelu.add(&curve)),
    ];
    let same = |a: &Tensor, b: &Tensor| Ok(a.to_vec::<f32>()? == b.to_vec::<f32>()?) as Result<_>;
    for device in [open("portable", 2), Device::open("cpu")?] {
        // The largest is written past the caches.
        for len in [5, 70_001, 9_000_001] {
            let x = Tensor::randn([len], DType::F32, &device)?.mul(3.0)?;
            assert!(same(&x.gelu()?, &by_steps(&x)?.0)?, "{len} elements");
            for (at, program) in programs.into_iter().enumerate() {
                let fused = compile(move |x| Ok(vec![program(&x[0])?])).call([x.clone()])?;
                assert!(
                    same(&fused[0], &program(&x)?)?,
                    "program {at}, {len} elements"
                );
            }
        }
    }
    Ok(())
}

#[test]
fn each_function_takes_any_part_of_the_arithmetic() -> Result<()> {
    type Function = fn(&Tensor) -> Result<Tensor>;
    type Program = fn(Function, &[Tensor]) -> Result<Tensor>;
    let programs: [Program; 7] = [
        |f, x| f(&x[0].mul(0.5)?)?.add(3.0),
        // A part is missing: the bias, the argument's scale, or the factor's.
        |f, x| f(&x[0].mul(0.5)?)?.mul(&x[0].mul(-2.0)?),
        |f, x| x[0].mul(3.0)?.mul(&f(&x[0])?.add(1.0)?),
        |f, x| f(&x[0].mul(0.5)?)?.add(3.0)?.mul(-2.0),
        // The factor has one value in each row.
        |f, x| f(&x[0].mul(0.5)?)?.add(3.0)?.mul(&x[1]),
        // Two functions meet in one product, or one is within the other's argument.
        |f, x| {
            f(&x[0].mul(0.5)?)?
                .add(1.0)?
                .mul(&f(&x[0].mul(2.0)?)?.add(3.0)?)
        },
        |f, x| {
            f(&f(&x[0].mul(0.25)?)?.add(2.0)?.mul(0.5)?)?
                .add(1.0)?
                .mul(&x[0])
        },
    ];
    for device in simd_levels().into_iter().map(|level| open(level, 2)) {
        let x = samples([70, 131], &device)?;
        let inputs = [x.clone(), x.narrow(1, 9, 1)?];
        let functions: [Function; 4] = [Tensor::exp, Tensor::log, Tensor::tanh, Tensor::erf];
        for (function, f) in functions.into_iter().enumerate() {
            for (at, program) in programs.into_iter().enumerate() {
                let fused = compile(move |x| Ok(vec![program(f, &x)?])).call(inputs.clone())?;
                let is_same = bits(&fused[0])? == bits(&program(f, &inputs)?)?;
                assert!(is_same, "function {function}, program {at}");
            }
        }
    }
    Ok(())
}

#[test]
fn a_chain_changes_no_bit() -> Result<()> {
    fn leaky(x: &Tensor) -> Result<Tensor> {
        x.gt(0)?.where_cond(x, x.mul(0.1)?)
    }
    type Program = fn(&[Tensor]) -> Result<Tensor>;
    let programs: [Program; 8] = [
        |x| x[0].mul(4)?.round()?.div(2)?.round()?.add(&x[1]),
        |x| x[0].mul(x[0].add(3)?.maximum(0)?.minimum(6)?.div(6)?),
        |x| x[1].sub(x[0].mul(2)?)?.sub(&x[0])?.div(&x[1]),
        |x| x[0].add(1)?.maximum(&x[1])?.minimum(x[1].abs()?),
        |x| x[0].add(&x[1])?.mul(&x[2])?.add(&x[2])?.mul(3)?.add(1),
        // A value within it has another reader, or is both operands of a step.
        |x| x[0].add(1).and_then(|y| y.mul(2)?.add(&y)?.mul(&y)),
        |x| x[0].add(1).and_then(|y| y.mul(&y)?.sub(2)),
        |x| x[0].mul(2)?.minimum(f32::NAN),
    ];
    type Leaking = fn(&Tensor, fn(&Tensor) -> Result<Tensor>) -> Result<Tensor>;
    let leaking: [Leaking; 3] = [
        |x, leak| leak(x),
        |x, leak| leak(&x.add(1)?.div(3)?)?.add(x),
        |x, leak| x.add(1).and_then(|y| leak(&y)?.mul(&y)),
    ];
    for device in simd_levels().into_iter().map(|level| open(level, 2)) {
        for shape in [[3, 7], [70, 131]] {
            let x = samples(shape, &device)?;
            let inputs = [x.clone(), x.flip(1)?.contiguous()?, x.narrow(1, 6, 1)?];
            for (at, program) in programs.into_iter().enumerate() {
                let fused = compile(move |x| Ok(vec![program(&x)?])).call(inputs.clone())?;
                assert!(
                    bits(&fused[0])? == bits(&program(&inputs)?)?,
                    "program {at}"
                );
            }
            for (at, program) in leaking.into_iter().enumerate() {
                let fused = compile(move |x| Ok(vec![program(&x[0], |x| x.leaky_relu(0.1))?]));
                let is_same = bits(&fused.call([x.clone()])?[0])? == bits(&program(&x, leaky)?)?;
                assert!(is_same, "leaky program {at}");
            }
        }
    }
    Ok(())
}
