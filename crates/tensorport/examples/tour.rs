//! A short tour: devices, tensors, views, `compile` and errors.
//!
//! `cargo run --release -p tensorport --example tour --features cuda,wgpu`

use tensorport::{DType, Device, Error, Result, Tensor, compile};

fn main() -> Result<()> {
    let device = Device::auto()?;
    println!("running on {device}, {}", device.info().description);

    // Ops are PyTorch's. They broadcast, take a tensor or a scalar, and give a Result.
    device.manual_seed(0);
    let points = Tensor::randn([5, 3], DType::F32, &device)?;
    let centred = (&points - points.mean(0)?)?;
    let covariance = centred.t()?.matmul(&centred)?.div(4.0)?;
    println!("{covariance:.2}");

    // Views copy nothing, and reading gives the values in logical order.
    let variances: Vec<f32> = covariance.diagonal(0)?.to_vec()?;
    let expected: Vec<f32> = points.var(0)?.to_vec()?;
    assert!(
        variances
            .iter()
            .zip(expected)
            .all(|(found, expected)| (found - expected).abs() < 1e-5)
    );

    // A compiled function is traced once for each shape, fused, and then replayed.
    let weight = Tensor::randn([4, 3], DType::F32, &device)?;
    let layer =
        compile(move |inputs| Ok(vec![inputs[0].linear(&weight, None)?.gelu()?.softmax(-1)?]));
    let layer = layer.with_input_facts(["batch,3,f32"])?;
    println!("{}", layer.plan(std::slice::from_ref(&points))?);
    assert_eq!(layer.call([points])?[0].shape(), [5, 4]);

    // Whatever goes wrong is a value, and the device carries on.
    println!("{}", layer.call([centred.t()?]).unwrap_err());
    let too_large = Tensor::ones([1 << 40], DType::F32, &device);
    assert!(matches!(too_large, Err(Error::OutOfMemory { .. })));
    device.sync()
}

#[test]
fn the_tour_runs() -> Result<()> {
    main()
}
