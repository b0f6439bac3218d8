//! The `encoder` rows as Burn's own `TransformerEncoder`, compiled, on tensorport.

#[path = "../peers/rust/src/burn_work.rs"]
mod burn_work;
#[path = "../peers/rust/src/driver.rs"]
mod driver;

use burn_nn::transformer::TransformerEncoderInput;
use burn_tensor::Tensor;
use tensorport::burn::{Device, Tensorport, compile};

fn main() -> anyhow::Result<()> {
    let args = driver::Args::parse()?;
    let device = Device::open(&args.device)?;
    device.set_float_dtype(args.dtype.parse()?)?;
    args.report(|job| {
        let data = burn_work::Data::<Tensorport>::open(job, &device)?;
        let x: Tensor<Tensorport, 3> = data.get("input.0")?;
        let encoder = compile(data.encoder()?, |encoder, x| {
            encoder.forward(TransformerEncoderInput::new(x))
        });
        data.measure(job, &|| Ok(encoder.call(x.clone())?))
    })
}
