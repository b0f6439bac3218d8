//! The CTC loss and its gradient, against a count of every path.

use crate::support::{Tensor, device, device_of, noise, values};
use burn_autodiff::Autodiff;
use burn_tensor::{Int, TensorData, activation::log_softmax, module::ctc_loss};
use tensorport::DType;
use tensorport_burn::{Device, Tensorport};

const STEPS: usize = 6;
const CLASSES: usize = 3;
const BLANK: usize = 1;

/// Each input's length, and its target. The last target does not fit its input.
const BATCH: [(usize, &[usize]); 6] = [
    (6, &[0, 2, 0]),
    (6, &[2, 2]),
    (4, &[0]),
    (3, &[]),
    (0, &[]),
    (4, &[0, 0, 0]),
];
const SHAPE: [usize; 3] = [STEPS, BATCH.len(), CLASSES];

/// The losses, and the gradient of the sum of each times its place in the batch, counted from 1.
fn counted(log_probs: &[f32]) -> (Vec<f64>, Vec<f64>) {
    let (mut losses, mut gradient) = (Vec::new(), vec![0.0; log_probs.len()]);
    for (input, (length, target)) in BATCH.into_iter().enumerate() {
        let mut paths = Vec::new();
        for code in 0..CLASSES.pow(length as u32) {
            let class = |step: usize| code / CLASSES.pow(step as u32) % CLASSES;
            let mut spelled: Vec<_> = (0..length).map(class).collect();
            spelled.dedup();
            spelled.retain(|&class| class != BLANK);
            if spelled == target {
                let place = |step| (step * BATCH.len() + input) * CLASSES + class(step);
                let places: Vec<_> = (0..length).map(place).collect();
                let chance = places
                    .iter()
                    .map(|&at| f64::from(log_probs[at]))
                    .sum::<f64>()
                    .exp();
                paths.push((places, chance));
            }
        }
        let total: f64 = paths.iter().map(|path| path.1).sum();
        losses.push(-total.ln());
        for (places, chance) in paths {
            places
                .iter()
                .for_each(|&at| gradient[at] -= (input + 1) as f64 * chance / total);
        }
    }
    (losses, gradient)
}

#[track_caller]
fn assert_counts(log_probs: Tensor<3>, device: &Device, precision: f64) {
    type Tracked<const D: usize, K = burn_tensor::Float> =
        burn_tensor::Tensor<Autodiff<Tensorport>, D, K>;
    let x = Tracked::<3>::from_data(log_probs.into_data(), device).require_grad();
    let padded = |(_, target): (_, &[usize])| -> [i32; 3] {
        std::array::from_fn(|at| target.get(at).map_or(-1, |&label| label as i32))
    };
    let losses = ctc_loss(
        x.clone(),
        Tracked::from_data(TensorData::from(BATCH.map(padded)), device),
        Tracked::from_ints(BATCH.map(|(length, _)| length as i32), device),
        Tracked::from_ints(BATCH.map(|(_, target)| target.len() as i32), device),
        BLANK,
    );
    let weights = Tracked::<1, Int>::arange(1..BATCH.len() as i64 + 1, device).float();
    let gradient = x
        .grad(&(losses.clone() * weights).sum().backward())
        .unwrap();

    let expected = counted(&values(x.inner()));
    for (found, expected) in [
        (values(losses.inner()), expected.0),
        (values(gradient), expected.1),
    ] {
        assert_eq!(found.len(), expected.len());
        let close = |(&a, &b): (&f32, &f64)| {
            f64::from(a) == b || (f64::from(a) / b - 1.0).abs() <= precision
        };
        assert!(
            found.iter().zip(&expected).all(close),
            "found {found:?}, expected {expected:?}"
        );
    }
}

#[test]
fn the_loss_and_its_gradient_count_every_path() {
    assert_counts(log_softmax(noise(SHAPE), 2), &device(), 1e-5);
}

#[test]
fn paths_that_tie_share_the_gradient() {
    assert_counts(
        log_softmax(Tensor::zeros(SHAPE, &device()), 2),
        &device(),
        1e-5,
    );
}

#[test]
fn halves_are_rounded_once() {
    let half = device_of(DType::F16);
    assert_counts(log_softmax(noise(SHAPE), 2), &half, 2f64.powi(-11) + 1e-5);
}
