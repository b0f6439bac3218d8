//! Quantised graphs, against the same arithmetic in floats, and the kernels that they reach.

use crate::seeded::{Case, assert_near, codes, noise, steps};
use crate::text::{cpu, load, numbers, scalar};
use tensorport_runtime::DType::{F32, I8, U8};
use tensorport_runtime::{ConvOptions, Result, Tensor};

/// `(codes - zero) × scale`.
fn expanded(codes: &Tensor, zero: &Tensor, scale: &Tensor) -> Result<Tensor> {
    codes.to_dtype(F32)?.sub(zero.to_dtype(F32)?)?.mul(scale)
}

/// The nibbles of each byte, the lower first.
fn nibbles(bytes: &Tensor) -> Result<Tensor> {
    let halves = [bytes.bitwise_and(15)?, bytes.bitwise_right_shift(4)?];
    Tensor::stack(&halves, -1)?.flatten(-2, -1)
}

#[test]
fn a_qdq_layer_multiplies_integers_and_keeps_its_weight_in_bytes() -> Result<()> {
    let (k, n) = (200, 160);
    let (w, scales, zeros) = (codes([n, k], I8), steps([n]), codes([n], I8));
    let (x, step, zero) = (codes([3, k], U8), steps([]), codes([], U8));
    let weight = expanded(&w, &zeros.unsqueeze(1)?, &scales.unsqueeze(1)?)?;
    let expected = expanded(&x, &zero, &step)?.linear(&weight, None)?;
    let constants = [
        ("w", &w),
        ("s", &scales),
        ("z", &zeros),
        ("xs", &step),
        ("xz", &zero),
    ];
    for layer in [
        "y = Gemm a b transB=1",
        "t = Transpose b perm=[1,0]; y = MatMul a t",
    ] {
        let text = format!(
            "x -> y; a = DequantizeLinear x xs xz; b = DequantizeLinear w s z axis=0; {layer}"
        );
        let case = Case::new(&text, &constants)?;
        assert_near(&case.run(&[&x])?[0], &expected, 1e-5);
        assert!(case.plan(&[&x])?.contains("integer-linear"));
        assert!(case.live_bytes() < n * k * 3 / 2, "{}", case.live_bytes());
    }
    Ok(())
}

#[test]
fn a_batch_of_integer_products_is_exact_beyond_the_integers_of_f32() -> Result<()> {
    let case = Case::new("a b -> y; y = MatMulInteger a b", &[])?;
    for k in [3, 258, 259, 601] {
        let all = |shape| Tensor::full(shape, 255, U8, &cpu());
        let sums = case.run(&[&all([2, 1, k])?, &all([2, k, 1])?])?;
        assert_eq!(sums[0].to_vec::<i32>()?, [255 * 255 * k as i32; 2]);
    }
    Ok(())
}

#[test]
fn a_quantised_weight_beside_floats_stays_in_bytes() -> Result<()> {
    let (k, n, x) = (200, 160, noise([2, 3, 200]));
    let (w, scales, zeros) = (codes([k, n], I8), steps([7, n]), codes([7, n], I8));
    let spread = |it: &Tensor| it.repeat_interleave(32, 0)?.narrow(0, 0, k);
    let expected = x.matmul(&expanded(&w, &spread(&zeros)?, &spread(&scales)?)?)?;
    let text = "x -> y; b = DequantizeLinear w s z axis=0 block_size=32; y = MatMul x b";
    let case = Case::new(text, &[("w", &w), ("s", &scales), ("z", &zeros)])?;
    assert_near(&case.run(&[&x])?[0], &expected, 1e-5);
    assert!(case.plan(&[&x])?.contains("weight-only-linear"));
    assert!(case.live_bytes() < n * k * 2, "{}", case.live_bytes());
    Ok(())
}

#[test]
fn a_qdq_convolution_pads_with_the_zero_point_in_any_number_of_groups() -> Result<()> {
    let (x, step, zero) = (codes([2, 64, 5, 6], U8), steps([]), codes([], U8));
    for (groups, kernel) in [(1, "integer-linear"), (2, "integer-linear"), (64, "conv")] {
        let (w, scales, bias) = (codes([64, 64 / groups, 3, 3], I8), steps([64]), noise([64]));
        let weight = w.to_dtype(F32)?.mul(scales.reshape([-1, 1, 1, 1])?)?;
        let options = ConvOptions::new().padding(1).stride([2, 1]).groups(groups);
        let expected = expanded(&x, &zero, &step)?.conv2d(&weight, Some(&bias), &options)?;
        let text = format!(
            "x -> y; a = DequantizeLinear x xs xz; b = DequantizeLinear w s axis=0
             y = Conv a b c pads=[1,1,1,1] strides=[2,1] group={groups}"
        );
        let constants = [
            ("w", &w),
            ("s", &scales),
            ("c", &bias),
            ("xs", &step),
            ("xz", &zero),
        ];
        let case = Case::new(&text, &constants)?;
        assert_near(&case.run(&[&x])?[0], &expected, 1e-5);
        assert!(case.plan(&[&x])?.contains(kernel));
    }
    Ok(())
}

#[test]
fn dynamic_quantisation_and_all_after_it_are_one_kernel_for_any_length() -> Result<()> {
    let (w, scales, zeros, bias) = (
        codes([48, 40], I8),
        steps([40]),
        codes([40], I8),
        noise([40]),
    );
    let text = "x:f32[rows,48] -> y
        q xs xz = DynamicQuantizeLinear x; unit = Mul xs s; i = MatMulInteger q w xz z
        f = Cast i to=1; p = Mul f unit; b = Add c p; y = Relu b";
    let case = Case::new(
        text,
        &[("w", &w), ("s", &scales), ("z", &zeros), ("c", &bias)],
    )?;
    for rows in [2, 5, 9] {
        let x = noise([rows, 48]);
        let (codes, step, zero) = x.dynamic_quantize()?;
        let product = expanded(&codes, &zero, &step)?.matmul(&expanded(&w, &zeros, &scales)?)?;
        assert_near(&case.run(&[&x])?[0], &product.add(&bias)?.relu()?, 1e-5);
        let plan = case.plan(&[&x])?;
        assert!(
            plan.contains("kernels: 1,") && plan.contains("linear(bias relu)"),
            "{plan}"
        );
    }
    assert_eq!(case.model.traces(), 1);
    Ok(())
}

#[test]
fn matmul_nbits_rounds_its_input_only_if_the_file_allows_it() -> Result<()> {
    let (x, w, zeros) = (noise([3, 150]), codes([20, 3, 32], U8), codes([20, 2], U8));
    let points = nibbles(&zeros)?.narrow(1, 0, 3)?.unsqueeze(2)?;
    for (level, size, kernel, error) in [
        (0, 1.0, "weight-only-linear", 1e-5),
        (4, 1.0, "quantized-linear(q4_1", 2e-2),
        // f16 would lose these scales.
        (4, 1e-6, "weight-only-linear", 1e-5),
    ] {
        let scales = steps([20, 3]).mul(size)?;
        let weight = expanded(&nibbles(&w)?, &points, &scales.unsqueeze(2)?)?;
        let expected = x.linear(&weight.flatten(1, 2)?.narrow(1, 0, 150)?, None)?;
        let text = format!(
            "x -> y; y = com.microsoft.MatMulNBits x w s z K=150 N=20 block_size=64 accuracy_level={level}"
        );
        let case = Case::new(&text, &[("w", &w), ("s", &scales), ("z", &zeros)])?;
        assert_near(&case.run(&[&x])?[0], &expected, error);
        assert!(case.plan(&[&x])?.contains(kernel));
    }
    Ok(())
}

#[test]
fn a_lookup_expands_only_the_rows_that_it_picks() -> Result<()> {
    let (table, scales, step) = (codes([500, 16], U8), steps([500, 2]), steps([]));
    let number = |value: u8| Tensor::full([], value, U8, table.device());
    let rows = |it: &[i64]| Tensor::from_slice(it, [it.len()], table.device());
    let constants = [("t", &table), ("s", &scales), ("step", &step)];

    let text = "x -> y; y = com.microsoft.GatherBlockQuantized t x s block_size=16";
    let found = &Case::new(text, &constants)?.run(&[&rows(&[7, -1, 500])?])?[0];
    let all = expanded(
        &nibbles(&table)?,
        &number(8)?,
        &scales.repeat_interleave(16, 1)?,
    )?;
    let expected = all
        .index_select(0, &rows(&[7, 499])?)?
        .pad(&[(0, 1), (0, 0)], 0)?;
    assert_near(found, &expected, 0.0);

    let case = Case::new(
        "x -> y; f = DequantizeLinear t step; y = Gather f x",
        &constants,
    )?;
    let expected = expanded(
        &table.index_select(0, &rows(&[7, 499])?)?,
        &number(0)?,
        &step,
    )?;
    assert_near(&case.run(&[&rows(&[7, -1])?])?[0], &expected, 0.0);
    assert!(case.live_bytes() < 2 * table.numel());
    Ok(())
}

#[test]
fn parameters_that_do_not_fit_are_named() -> Result<()> {
    let (x, w, scales) = (noise([2, 32]), codes([4, 1, 16], U8), steps([4]));
    let nbits = "y = com.microsoft.MatMulNBits x w s";
    for (node, message) in [
        (
            "y = QuantizeLinear x s".into(),
            "[4] do not fit axis 1 of [2, 32]",
        ),
        (
            "y = QuantizeLinear x 0.5 output_dtype=17".into(),
            "float8e4m3fn",
        ),
        (
            format!("{nbits} K=30 N=4 block_size=32"),
            "takes 30 values, but a row has 32",
        ),
        (
            format!("{nbits} K=32 N=4 block_size=32 bits=3"),
            "codes of 3 bits",
        ),
        (
            format!("{nbits} K=32 N=4 block_size=32 weight_prepacked=1"),
            "`weight_prepacked=1`",
        ),
        (format!("{nbits} _ [0] K=32 N=4 block_size=32"), "`g_idx`"),
    ] {
        let case = Case::new(&format!("x -> y; {node}"), &[("w", &w), ("s", &scales)])?;
        let error = case.run(&[&x]).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    Ok(())
}

#[test]
fn a_computed_zero_point_keeps_its_four_bits() -> Result<()> {
    let text = "x -> y; four = Cast 0 to=22; zero = Identity four
        q = QuantizeLinear x 1.0 zero; y = DequantizeLinear q 1.0 zero";
    let outputs = load(text, &[])?.run([("x", scalar(100f32))])?;
    assert_eq!(numbers(outputs.get(0)?), [7.0]);
    Ok(())
}

#[test]
fn blocks_of_a_vast_axis_are_refused() {
    let text = "-> y; x = ConstantOfShape [1099511627776]
        y = QuantizeLinear x [1.0,1.0] axis=0 block_size=549755813888";
    let model = load(text, &[]).unwrap();
    assert!(model.run([] as [(&str, Tensor); 0]).is_err());
}
