use crate::{candle, queued_candle};
use tensorport_conformance::{Suite, conformance_test};
use tensorport_runtime::{ConvOptions, DType, Tensor, compile};

conformance_test!(conforms, "candle");
#[cfg(feature = "cuda")]
conformance_test!(cuda_conforms, "candle-cuda");
#[cfg(feature = "metal")]
conformance_test!(metal_conforms, "candle-metal");

#[test]
fn bad_indices_can_be_reported_late() {
    let suite = Suite::new().ops(["gather", "index_select", "scatter", "scatter_add"]);
    let report = suite.dtypes([DType::F32]).run(&queued_candle()).unwrap();
    assert!(report.passed > 0 && report.failed == 0, "{report}");
}

/// The suite would let these formulas be off by a few units in the last place.
#[test]
fn powers_and_logarithms_that_are_whole_come_out_whole() {
    let device = candle();
    let list = |values: &[f32]| Tensor::from_slice(values, [values.len()], &device).unwrap();
    let powers = list(&[2.0, -3.0, 10.0])
        .pow(list(&[23.0, 5.0, 7.0]))
        .unwrap();
    assert_eq!(powers.to_vec::<f32>().unwrap(), [8_388_608.0, -243.0, 1e7]);
    assert_eq!(
        list(&[8.0, 8192.0])
            .log2()
            .unwrap()
            .to_vec::<f32>()
            .unwrap(),
        [3.0, 13.0]
    );
    assert_eq!(
        list(&[1e3, 1e7]).log10().unwrap().to_vec::<f32>().unwrap(),
        [3.0, 7.0]
    );
    assert_eq!(device.counters().host, 0);
}

#[test]
fn a_fused_convolution_and_top_k_run_as_their_parts() {
    let device = candle();
    device.set_strict(true);
    let row = |values: &[f32]| Tensor::from_slice(values, [1, 1, values.len()], &device).unwrap();
    let weight = row(&[1.0, -1.0]);
    let best = compile(move |x| {
        let falls = x[0]
            .conv1d(&weight, None, &ConvOptions::new())?
            .add(&x[1])?
            .relu()?;
        Ok(vec![falls.topk(3, -1, true)?.0])
    });
    let found = best
        .call([row(&[4.0, 1.0, 6.0, 2.0, 9.0]), row(&[1.0, 1.0, 2.0, 1.0])])
        .unwrap();
    assert_eq!(found[0].to_vec::<f32>().unwrap(), [6.0, 4.0, 0.0]);
}

#[test]
fn more_axes_than_candle_walks() {
    let values: Vec<i32> = (0..1024).collect();
    let x = Tensor::from_slice(&values, [2; 10], &candle()).unwrap();
    let reversed = x.permute(Vec::from_iter((0..10usize).rev())).unwrap();
    let sums = values
        .iter()
        .map(|&at| at + (at.reverse_bits() as u32 >> 22) as i32);
    assert_eq!(
        x.add(&reversed).unwrap().to_vec::<i32>().unwrap(),
        Vec::from_iter(sums)
    );
    assert_eq!(reversed.max(..).unwrap().item::<i32>().unwrap(), 1023);
}

#[test]
fn large_maps_and_reductions_are_cut_at_the_right_places() {
    let (rows, columns) = (521, 523);
    let numbers = Tensor::arange(0, rows * columns, 1, DType::I32, &candle()).unwrap();
    assert!(
        numbers
            .to_vec::<i32>()
            .unwrap()
            .into_iter()
            .eq(0..rows * columns)
    );
    let matrix = numbers
        .reshape([rows as usize, columns as usize])
        .unwrap()
        .flip(0)
        .unwrap();
    let firsts = (0..rows).rev().map(|row| row * columns);
    assert!(
        matrix
            .min(1)
            .unwrap()
            .to_vec::<i32>()
            .unwrap()
            .into_iter()
            .eq(firsts)
    );
}
