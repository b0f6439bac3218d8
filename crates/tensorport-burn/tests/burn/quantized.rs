//! Values plus scales.

use crate::support::{Tensor, device, noise, values};
use burn_tensor::quantization::{QuantLevel, QuantScheme, QuantValue};
use burn_tensor::s;

fn in_blocks(value: QuantValue) -> QuantScheme {
    QuantScheme::default()
        .with_value(value)
        .with_level(QuantLevel::block([4]))
}

#[test]
fn each_block_has_its_own_scale_and_zeros_stay_zeros() {
    let rows = [[7.0, -3.2, 0.9, 0.0], [0.0; 4], [-14.0, 4.4, 2.0, 5.8]];
    let x = Tensor::<2>::from_floats(rows, &device()).quantize_dynamic(&in_blocks(QuantValue::Q4S));
    let expected = [[7.0, -3.0, 1.0, 0.0], [0.0; 4], [-14.0, 4.0, 2.0, 6.0]].concat();
    assert_eq!(values(x.clone().dequantize()), expected);
    assert_eq!(
        values(Tensor::<2>::from_data(x.into_data(), &device()).dequantize()),
        expected
    );
}

#[test]
fn breaking_blocks_up_loses_nothing() {
    let x = noise([4, 8]).quantize_dynamic(&in_blocks(QuantValue::Q8S));
    let rearrange = |x: Tensor<2>| x.transpose().slice(s![1..6, 1..]).flip([0]).reshape([3, 5]);
    assert_eq!(
        values(rearrange(x.clone()).dequantize()),
        values(rearrange(x.dequantize()))
    );
}

#[test]
#[should_panic(expected = "it takes integer values, not E4M3")]
fn float_values_are_refused() {
    noise([4]).quantize_dynamic(&in_blocks(QuantValue::E4M3));
}
