//! A GELU takes one pass, which must give the bits of its separate steps.

use crate::open;
use std::f64::consts::FRAC_1_SQRT_2;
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
                assert!(same(&fused[0], &program(&x)?)?, "program {at}, {len} elements");
            }
        }
    }
    Ok(())
}
