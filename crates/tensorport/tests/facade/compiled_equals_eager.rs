//! Random programs over views, broadcasts, reductions and updates, compiled and eager.
//!
//! Their values are small whole numbers, so that every order of summing gives the same bits.

use crate::devices;
use tensorport::{DType, Device, Result, Tensor, compile};

const OPS_IN_A_PROGRAM: usize = 14;

/// A seeded source of choices, which makes the same ones while tracing as when running eagerly.
struct Choices(u64);

impl Choices {
    fn below(&mut self, count: usize) -> usize {
        self.0 = self
            .0
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % count.max(1)
    }

    fn values(&mut self, shape: &[usize], dtype: DType, device: &Device) -> Result<Tensor> {
        let values = Vec::from_iter((0..shape.iter().product()).map(|_| self.below(7) as i32 - 3));
        Tensor::from_slice(&values, shape, device)?.to_dtype(dtype)
    }

    /// An earlier value in the shape of `x`, through a view that suits it, or else a constant.
    fn partner(&mut self, x: &Tensor, earlier: &[Tensor]) -> Result<Tensor> {
        let other = &earlier[self.below(earlier.len())];
        let fitted = other
            .broadcast_to(x.shape())
            .or_else(|_| other.reshape(x.shape()));
        fitted.or_else(|_| {
            self.values(&x.shape()[x.rank() - 1..], x.dtype(), x.device())?
                .broadcast_to(x.shape())
        })
    }

    fn op(&mut self, earlier: &[Tensor]) -> Result<Tensor> {
        let x = &earlier[earlier.len() - 1 - self.below(earlier.len().min(3))];
        let axis = self.below(x.rank());
        let (size, start) = (x.shape()[axis], self.below(x.shape()[axis]));
        let indices = Vec::from_iter((0..size).map(|_| self.below(size) as i32));
        let indices = || Tensor::from_slice(&indices, [size], x.device());
        let small = |x: Tensor| x.fmod(5)?.to_dtype(earlier[0].dtype());
        match self.below(18) {
            0 => x.transpose(axis, self.below(x.rank())),
            1 => x.flip(axis),
            2 => x.slice(axis, start.., 1 + self.below(2)),
            3 if start % 2 == 0 => x.flatten(0, -1),
            3 => x.reshape([x.numel() / size, size]),
            4 if x.rank() < 4 => x.broadcast_to([&[2], x.shape()].concat()),
            5 => x.contiguous(),
            6 => x.add(self.partner(x, earlier)?),
            7 => small(x.mul(self.partner(x, earlier)?)?),
            8 => x.gt(self.partner(x, earlier)?)?.where_cond(x.neg()?, 1),
            9 => small(x.sum_keepdim(axis)?.to_dtype(x.dtype())?),
            10 => x.sub(x.max_keepdim(axis)?),
            11 => x.clone().slice_scatter(
                &self.partner(x, earlier)?.slice(axis, start.., 1)?,
                axis,
                start..,
                1,
            ),
            12 => small(
                x.clone()
                    .index_add(axis, &indices()?, &self.partner(x, earlier)?)?,
            ),
            13 => x.index_select(axis, &indices()?),
            14 => Tensor::cat(
                &[x.narrow(axis, start, 1)?, self.partner(x, earlier)?],
                axis,
            ),
            15 if x.rank() > 1 => small(x.matmul(&self.partner(x, earlier)?.t()?)?.add(1)?),
            16 if x.rank() > 1 => x.tril(0),
            _ => x.mul(2)?.clamp(-4, 4),
        }
    }
}

fn program(seed: u64, mut values: Vec<Tensor>) -> Result<Vec<Tensor>> {
    let mut choices = Choices(seed);
    for _ in 0..OPS_IN_A_PROGRAM {
        values.push(choices.op(&values)?);
    }
    Ok(vec![
        values[values.len() - 1].clone(),
        values[values.len() - 2].clone(),
        values[choices.below(values.len())].clone(),
    ])
}

#[test]
fn random_programs_give_the_same_results() -> Result<()> {
    let read = |tensors: &[Tensor]| -> Result<Vec<_>> {
        tensors
            .iter()
            .map(|it| Ok((it.fact(), it.to_dtype(DType::F32)?.to_vec::<f32>()?)))
            .collect()
    };
    for device in devices() {
        // Each program brings new kernels, which a GPU must compile.
        for seed in 0..if device.info().synchronous { 1500 } else { 40 } {
            let compiled = compile(move |inputs| program(seed, inputs));
            let mut choices = Choices(!seed);
            let dtype = [DType::F32, DType::F32, DType::I32][choices.below(3)];
            let shape = [
                1 + choices.below(3),
                2 + choices.below(3),
                1 + choices.below(6),
            ];
            // The second and third calls are replays, and the third's inputs are handed over.
            for call in 0..3 {
                let inputs = vec![
                    choices.values(&shape[1..], dtype, &device)?.t()?,
                    choices.values(&shape, dtype, &device)?,
                ];
                let (before, expected) = (read(&inputs)?, read(&program(seed, inputs.clone())?)?);
                let (plan, kept) = (compiled.plan(&inputs)?, (call < 2).then(|| inputs.clone()));
                assert_eq!(
                    read(&compiled.call(inputs)?)?,
                    expected,
                    "seed {seed}, call {call}, on {device}:\n{plan}"
                );
                assert!(
                    kept.is_none_or(|kept| read(&kept) == Ok(before)),
                    "seed {seed} changed an input on {device}"
                );
            }
        }
    }
    Ok(())
}
