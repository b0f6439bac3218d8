//! Times single ops on any shapes, for `peers/sweep.py`. A row is an op's name, and then its whole
//! numbers after colons, as in `sum:0`.

#[path = "../peers/rust/src/driver.rs"]
mod driver;

use anyhow::{Result, bail};
use tensorport::{AttentionOptions, ConvOptions, DType, Device, PoolOptions, Tensor, safetensors};

fn main() -> Result<()> {
    let args = driver::Args::parse()?;
    let dtype: DType = args.dtype.parse()?;
    args.report(|job| {
        // A device of its own has a peak of its own.
        let device = Device::open_with(&args.device, &Default::default())?;
        let inputs = Vec::from_iter(safetensors::load(&job.data, &device)?.into_values());
        let mut words = job.row.split(':');
        let op = words.next().unwrap_or_default();
        let numbers = words.map(str::parse).collect::<Result<Vec<_>, _>>()?;
        let read = |x: Tensor| Ok((x.shape().to_vec(), x.to_dtype(DType::F32)?.to_vec()?));

        let call = || apply(op, &numbers, &inputs, dtype);
        drop(call()?);
        let peak = device.memory().peak;
        let mut timing = job.measure(&call, &|| Ok(device.sync()?), &read)?;
        timing["peak_bytes"] = peak.into();
        Ok(timing)
    })
}

fn apply(op: &str, numbers: &[usize], x: &[Tensor], dtype: DType) -> Result<Tensor> {
    Ok(match (op, numbers) {
        ("add", []) => x[0].add(&x[1])?,
        ("exp", []) => x[0].exp()?,
        ("gelu", []) => x[0].gelu()?,
        ("cast", []) => x[0].to_dtype(if dtype == DType::F32 {
            DType::BF16
        } else {
            DType::F32
        })?,
        ("permute", order) => x[0].permute(order)?.contiguous()?,
        ("cat", &[axis]) => Tensor::cat(&[&x[0], &x[1]], axis)?,
        ("index_select", &[axis]) => x[0].index_select(axis, &x[1])?,
        ("sum", axes) => x[0].sum(axes)?,
        ("max", axes) => x[0].max(axes)?,
        ("var", axes) => x[0].var(axes)?,
        ("argmax", &[axis]) => x[0].argmax(axis)?,
        ("cumsum", &[axis]) => x[0].cumsum(axis)?,
        ("sort", &[axis]) => x[0].sort(axis, false)?.0,
        ("topk", &[count]) => x[0].topk(count, -1, true)?.0,
        ("softmax", &[axis]) => x[0].softmax(axis)?,
        ("layer_norm", []) => x[0].layer_norm(Some(&x[1]), Some(&x[1]), 1e-5)?,
        ("matmul", []) => x[0].matmul(&x[1])?,
        ("linear", []) => x[0].linear(&x[1], None)?,
        ("attention", &[causal]) => {
            x[0].attention(&x[1], &x[2], &AttentionOptions::new().causal(causal == 1))?
        }
        ("conv", &[stride, padding, groups]) => {
            let options = ConvOptions::new()
                .stride(stride)
                .padding(padding)
                .groups(groups);
            x[0].conv2d(&x[1], None, &options)?
        }
        ("max_pool", &[size, stride]) => x[0].max_pool2d(&PoolOptions::new(size).stride(stride))?,
        _ => bail!("there is no such op"),
    })
}
