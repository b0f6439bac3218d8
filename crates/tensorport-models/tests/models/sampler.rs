//! Every device chooses the token that plain arithmetic on the host does.

use crate::support::{cpu, pattern};
use tensorport::{DType, Device, DeviceOptions, Generator, Tensor};
use tensorport_models::{Error, GenerateOptions, Sampler};

const VOCABULARY: usize = 3000;
const SEED: u64 = 7;

#[derive(Clone, Copy, Debug)]
struct Settings {
    temperature: f32,
    top_k: usize,
    top_p: f32,
    min_p: f32,
    repetition: f32,
    presence: f32,
}

const USUAL: Settings = Settings {
    temperature: 1.0,
    top_k: 50,
    top_p: 1.0,
    min_p: 0.0,
    repetition: 1.0,
    presence: 0.0,
};

impl Settings {
    fn options(self) -> GenerateOptions {
        (GenerateOptions::new().seed(SEED))
            .temperature(self.temperature)
            .top_k(self.top_k)
            .top_p(self.top_p)
            .min_p(self.min_p)
            .repetition_penalty(self.repetition)
            .presence_penalty(self.presence)
    }

    /// The token at `uniform`, in f64. No logit is negative.
    fn choose(self, logits: &[f32], earlier: &[u32], uniform: f64) -> u32 {
        let mut left = Vec::from_iter((0..).zip(logits.iter().copied()));
        for &token in earlier {
            left[token as usize].1 = logits[token as usize] / self.repetition - self.presence;
        }
        let mut sorted = left.clone();
        sorted.sort_by(|a, b| b.1.total_cmp(&a.1));
        let (best, largest) = sorted[0];
        if self.temperature == 0.0 {
            return best;
        }
        if self.top_k > 0 || self.top_p < 1.0 {
            let least = self.top_k.checked_sub(1).map_or(f32::MIN, |k| sorted[k].1);
            left = Vec::from_iter(sorted.into_iter().filter(|it| it.1 >= least));
        }
        let weight = |logit: f32| (f64::from(logit - largest) / f64::from(self.temperature)).exp();
        let place = |left: &[(u32, f32)], share: f64| {
            let mut rest = share * left.iter().map(|it| weight(it.1)).sum::<f64>();
            let is_past = |it: &(u32, f32)| {
                rest -= weight(it.1);
                rest < 0.0
            };
            left.iter().position(is_past).unwrap()
        };
        if self.top_p < 1.0 {
            left.truncate(place(&left, self.top_p.into()) + 1);
        }
        left.retain(|it| weight(it.1) >= self.min_p.into());
        left[place(&left, uniform)].0
    }
}

fn assert_chooses_as_the_host(device: &Device) {
    let spread = Vec::from_iter(pattern(VOCABULARY, 1, 1009).map(|it| it as f32 / 50.0));
    // A third of these tie for the first place, which is more than a shortlist holds.
    let tied = Vec::from_iter((0..VOCABULARY).map(|token| (token % 3) as f32));
    let above =
        |least| Vec::from_iter((0..).zip(&spread).filter(|it| *it.1 > least).map(|it| it.0));
    let (none, few, most) = (Vec::new(), above(20.0), above(10.0));
    let drawn = |temperature, top_k, top_p, min_p| Settings {
        temperature,
        top_k,
        top_p,
        min_p,
        ..USUAL
    };
    let penalised = |temperature, repetition, presence| Settings {
        temperature,
        repetition,
        presence,
        ..USUAL
    };
    for (settings, values, earlier) in [
        (USUAL, &spread, &none),
        (USUAL, &tied, &none),
        (drawn(5.0, 400, 0.9, 0.0), &spread, &none),
        (drawn(0.3, 0, 0.9, 0.0), &spread, &none),
        (drawn(3.0, 0, 0.9, 0.0), &spread, &none),
        (drawn(3.0, 0, 1.0, 0.8), &spread, &none),
        (drawn(2.0, 0, 1.0, 0.0), &spread, &none),
        (drawn(1e-40, 0, 1.0, 0.0), &spread, &none),
        (penalised(1.0, 1.25, 0.0), &spread, &few),
        (penalised(1.0, 0.5, 3.0), &spread, &most),
        (penalised(0.0, 1.0, 20.0), &spread, &most),
    ] {
        let logits = Tensor::from_slice(values, [VOCABULARY], device).unwrap();
        let sampler = Sampler::new(&settings.options()).unwrap();
        let generator = Generator::new(SEED);
        for _ in 0..8 {
            let uniform = generator.rand([1], DType::F32, &cpu()).unwrap();
            let expected = settings.choose(values, earlier, uniform.item::<f32>().unwrap().into());
            assert_eq!(
                sampler.sample(&logits, earlier, 0),
                Ok(expected),
                "{settings:?}"
            );
        }
    }

    let mut values = spread;
    values[77] = f32::NAN;
    let logits = Tensor::from_slice(&values, [VOCABULARY], device).unwrap();
    let token = Sampler::new(&USUAL.options())
        .unwrap()
        .sample(&logits, &[], 0);
    assert!(matches!(token, Err(Error::NotFinite { .. })), "{token:?}");
}

#[test]
fn on_the_cpu() {
    assert_chooses_as_the_host(&cpu());
    assert_chooses_as_the_host(&Device::open("ndarray").unwrap());
}

#[test]
fn on_gpus() {
    for name in ["cuda", "wgpu"] {
        if let Some(device) = tensorport_conformance::open_or_skip(name, &DeviceOptions::new()) {
            device.set_strict(true);
            assert_chooses_as_the_host(&device);
        }
    }
}
