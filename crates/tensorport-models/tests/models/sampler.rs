//! A device's shortlist of tokens gives the choice that all the logits give.

use crate::support::{cpu, pattern};
use tensorport::{Device, DeviceOptions, Tensor};
use tensorport_models::{Error, GenerateOptions, Sampler};

const VOCABULARY: usize = 3000;

fn draws(options: GenerateOptions, logits: &Tensor, earlier: &[u32]) -> Vec<u32> {
    let sampler = Sampler::new(&options.seed(7)).unwrap();
    Vec::from_iter((0..20).map(|_| sampler.sample(logits, earlier, 0).unwrap()))
}

fn shortlists_change_no_choice(device: &Device) {
    let numbers = pattern(VOCABULARY, 1, 1009).map(|it| it as f32 / 50.0);
    let mut values = Vec::from_iter(numbers);
    let logits = Tensor::from_slice(&values, [VOCABULARY], device).unwrap();
    let above =
        |least| Vec::from_iter((0..).zip(&values).filter(|it| *it.1 > least).map(|it| it.0));
    let (none, few, most) = (Vec::new(), above(20.0), above(10.0));
    let at = |temperature| GenerateOptions::new().temperature(temperature);
    for (options, earlier) in [
        (at(1.0), &none),
        (at(5.0).top_k(400).top_p(0.9), &none),
        (at(0.3).top_k(0).top_p(0.9), &none),
        (at(3.0).top_k(0).top_p(0.9), &none),
        (at(3.0).top_k(0).min_p(0.8), &none),
        (at(2.0).top_k(0), &none),
        (at(1e-40).top_k(0), &none),
        (at(1.0).repetition_penalty(1.02), &few),
        (at(1.0).repetition_penalty(3.0), &most),
        (at(0.0).presence_penalty(1.0), &few),
        (at(0.0).presence_penalty(20.0), &most),
    ] {
        // A penalty that may raise a logit needs them all, and this one is too small to show.
        let from_all = draws(options.clone().frequency_penalty(-1e-30), &logits, earlier);
        assert_eq!(
            draws(options.clone(), &logits, earlier),
            from_all,
            "{options:?}"
        );
    }

    values[77] = f32::NAN;
    let logits = Tensor::from_slice(&values, [VOCABULARY], device).unwrap();
    let token = Sampler::new(&at(1.0)).unwrap().sample(&logits, &[], 0);
    assert!(matches!(token, Err(Error::NotFinite { .. })), "{token:?}");
}

#[test]
fn on_the_cpu() {
    shortlists_change_no_choice(&cpu());
}

#[test]
fn on_gpus() {
    for name in ["cuda", "wgpu"] {
        if let Some(device) = tensorport_conformance::open_or_skip(name, &DeviceOptions::new()) {
            device.set_strict(true);
            shortlists_change_no_choice(&device);
        }
    }
}
