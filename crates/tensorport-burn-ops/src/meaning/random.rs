//! Burn's distributions, from the device's generator.

use tensorport_runtime::{DType, Device, Result, Tensor};

/// How values are drawn.
#[derive(Clone, Copy)]
pub enum Distribution {
    /// Uniformly: floats below 1, and integers below 255.
    Default,
    /// 1 with this chance, and otherwise 0.
    Bernoulli(f64),
    /// Uniformly from the first, and below the second.
    Uniform(f64, f64),
    /// With this mean and standard deviation.
    Normal(f64, f64),
}

/// Random floats.
pub fn floats(
    shape: &[usize],
    distribution: Distribution,
    dtype: DType,
    device: &Device,
) -> Result<Tensor> {
    let wide = dtype.compute_dtype();
    match distribution {
        Distribution::Default => Tensor::rand(shape, dtype, device),
        Distribution::Bernoulli(chance) => Tensor::rand(shape, wide, device)?
            .lt(chance)?
            .to_dtype(dtype),
        Distribution::Normal(mean, deviation) => Tensor::randn(shape, wide, device)?
            .mul(deviation)?
            .add(mean)?
            .to_dtype(dtype),
        Distribution::Uniform(low, high) => {
            let drawn = Tensor::rand(shape, wide, device)?
                .mul(high - low)?
                .add(low)?;
            let drawn = drawn.to_dtype(dtype)?;
            // Rounding can reach the end, which the range leaves out.
            drawn.masked_fill(&drawn.eq(high)?, low)
        }
    }
}

/// Random integers.
pub fn integers(
    shape: &[usize],
    distribution: Distribution,
    dtype: DType,
    device: &Device,
) -> Result<Tensor> {
    let (low, high) = match distribution {
        Distribution::Default => (0, if dtype == DType::I8 { 128 } else { 255 }),
        Distribution::Uniform(low, high) => (low as i64, high as i64),
        _ => return floats(shape, distribution, DType::F32, device)?.to_dtype(dtype),
    };
    Tensor::randint(low, high, shape, dtype, device)
}
