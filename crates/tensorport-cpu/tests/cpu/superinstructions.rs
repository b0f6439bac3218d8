//! A function and the arithmetic around it take one pass, which must give the bits of separate
//! steps.

use crate::open;
use std::f64::consts::FRAC_1_SQRT_2;
use tensorport_cpu::simd_levels;
use tensorport_runtime::{DType, Device, Result, Tensor, compile};

/// The GELU, and the error function within it.
fn by_steps(x: &Tensor) -> Result<(Tensor, Tensor)> {
    let curve = x.mul(FRAC_1_SQRT_2)?.erf()?;
    Ok((x.mul(0.5)?.mul(&curve.add(1.0)?)?, curve))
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
    let bits = |x: &Tensor| -> Result<Vec<_>> {
        Ok(x.to_vec::<f32>()?
            .iter()
            .map(|x| (!x.is_nan()).then(|| x.to_bits()))
            .collect())
    };
    for device in simd_levels().into_iter().map(|level| open(level, 2)) {
        let special = [0.0, -0.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
        let values = (5..70 * 131).map(|at| 3.0 * (at as f32).sin());
        let x = Tensor::from_slice(
            &Vec::from_iter(special.into_iter().chain(values)),
            [70, 131],
            &device,
        )?;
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
