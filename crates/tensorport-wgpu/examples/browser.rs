//! Tensors and an ONNX model in a web page, where a GPU can be opened and read only asynchronously.
//!
//! `cargo xtask browser` builds this for wasm32 and runs it in headless Chromium.

fn main() {
    #[cfg(not(target_family = "wasm"))]
    println!("this example is for a browser: run `cargo xtask browser`");
}

#[cfg(target_family = "wasm")]
mod page {
    use tensorport::{AttentionOptions, DType, Device, Error, Tensor, compile, onnx};
    use wasm_bindgen::{JsError, prelude::wasm_bindgen};

    /// Runs a few ops and the ONNX model that the page fetched, and gives a line for each. It throws
    /// if one is wrong.
    #[wasm_bindgen]
    pub async fn run(model: Vec<u8>) -> Result<String, JsError> {
        let device = Device::open_async("webgpu").await?;
        let mut lines = vec![format!("{device}: {}", device.info().description)];

        let x = Tensor::from_slice(&[1f32, 2., 3., 4., 5., 6.], [2, 3], &device)?;
        let rows = Tensor::from_slice(&[1i64, 1], [2], &device)?;
        let heads = x.reshape([1, 1, 2, 3])?;
        let same_scores = heads.zeros_like()?;
        let weight = x.t()?;
        let layer = compile(move |inputs: Vec<Tensor>| {
            Ok(vec![inputs[0].matmul(&weight)?.sub(30.0)?.relu()?])
        });
        layer.call([x.neg()?])?;

        let model = onnx::Model::from_bytes(model, &device)?;
        let features = Tensor::from_slice(&[3f32.ln(), 0., -1., 2f32.ln()], [2, 2], &device)?;
        let classify = |x: Tensor| model.run([("x", x)])?.get("y").cloned();

        let cases: [(&str, Tensor, &[f32]); 11] = [
            ("add", x.add(&x)?, &[2., 4., 6., 8., 10., 12.]),
            (
                "bf16",
                x.to_dtype(DType::BF16)?.mul(0.5)?,
                &[0.5, 1., 1.5, 2., 2.5, 3.],
            ),
            ("sum", x.sum(1)?, &[6., 15.]),
            (
                "index_select",
                x.index_select(0, &rows)?,
                &[4., 5., 6., 4., 5., 6.],
            ),
            ("matmul", x.matmul(&x.t()?)?, &[14., 32., 32., 77.]),
            (
                "softmax",
                x.select(0, 0)?.log()?.softmax(-1)?,
                &[1. / 6., 2. / 6., 3. / 6.],
            ),
            (
                "layer_norm",
                x.t()?.layer_norm(None, None, 0.0)?,
                &[-1., 1., -1., 1., -1., 1.],
            ),
            (
                "attention",
                same_scores.attention(&heads, &heads, &AttentionOptions::new().causal(true))?,
                &[1., 2., 3., 2.5, 3.5, 4.5],
            ),
            (
                "compile",
                layer.call([x.clone()])?.remove(0),
                &[0., 2., 2., 47.],
            ),
            ("onnx", classify(features.clone())?, &[0.75, 0.25, 0.2, 0.8]),
            (
                "onnx, one row",
                classify(features.narrow(0, 1, 1)?)?,
                &[0.2, 0.8],
            ),
        ];
        for (name, result, expected) in cases {
            let found = result.to_dtype(DType::F32)?.to_vec_async::<f32>().await?;
            let close = |(found, expected): (&f32, &f32)| (found - expected).abs() < 1e-5;
            if found.len() != expected.len() || !found.iter().zip(expected).all(close) {
                return Err(JsError::new(&format!(
                    "{name} gave {found:?}, not {expected:?}"
                )));
            }
            lines.push(format!("{name}: {found:?}"));
        }

        let Err(refusal @ Error::Unavailable { .. }) = x.to_vec::<f32>() else {
            return Err(JsError::new("a blocking read was not refused"));
        };
        lines.push(format!("to_vec: {refusal}"));
        Ok(lines.join("\n"))
    }
}
