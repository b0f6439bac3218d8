//! Tensors from nothing: constants, ranges, and the random ones that a seed stands for.

use self::CreationCall::*;
use crate::answer::Answer;
use crate::array::Array;
use crate::call::{Call, Spec};
use crate::case::{ALL, Cases, FLOATS, INTEGERS, NUMBERS, SHAPE, label};
use crate::random::{Random, scramble};
use crate::value::{Format, Value};
use std::f64::consts::TAU;
use tensorport_core::DType::{self, *};
use tensorport_runtime::{Device, Generator, Result, Tensor};

#[derive(Clone, Debug)]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum CreationCall {
    Full(Vec<usize>, f64),
    Arange(f64, f64, f64),
    Linspace(f64, f64, usize),
    Eye(usize),
    /// The first draw from a generator with this seed.
    Draw {
        distribution: Distribution,
        seed: u64,
        count: usize,
    },
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(test, derive(serde::Deserialize))]
pub(crate) enum Distribution {
    Uniform,
    Normal,
    Whole(i64, i64),
}

impl Call for CreationCall {
    fn spec(&self) -> Spec {
        match self {
            Full(..) => Spec::new("full").primitive(),
            Arange(..) => Spec::new("arange"),
            Linspace(..) => Spec::new("linspace").within(4, 1),
            Eye(_) => Spec::new("eye"),
            Draw {
                distribution: Distribution::Uniform,
                ..
            } => Spec::new("rand"),
            Draw {
                distribution: Distribution::Normal,
                ..
            } => Spec::new("randn").within(16, 1),
            Draw {
                distribution: Distribution::Whole(..),
                ..
            } => Spec::new("randint"),
        }
    }

    fn invoke(&self, _: &[Tensor], dtype: DType, device: &Device) -> Result<Vec<Tensor>> {
        Ok(vec![match *self {
            Full(ref shape, value) => Tensor::full(shape, value, dtype, device)?,
            Arange(start, end, step) => Tensor::arange(start, end, step, dtype, device)?,
            Linspace(start, end, steps) => Tensor::linspace(start, end, steps, dtype, device)?,
            Eye(size) => Tensor::eye(size, dtype, device)?,
            Draw {
                distribution,
                seed,
                count,
            } => {
                let rng = Generator::new(seed);
                match distribution {
                    Distribution::Uniform => rng.rand([count], dtype, device)?,
                    Distribution::Normal => rng.randn([count], dtype, device)?,
                    Distribution::Whole(low, high) => {
                        rng.randint(low, high, [count], dtype, device)?
                    }
                }
            }
        }])
    }

    fn oracle(&self, _: &[Array], dtype: DType) -> Vec<Array<Answer>> {
        let number = |value: f64| Answer::from(Value::Float(value).cast(dtype));
        vec![match *self {
            Full(ref shape, value) => Array::build(dtype, shape, |_| number(value)),
            Arange(start, end, step) => {
                let count = ((end - start) / step).ceil() as usize;
                Array::build(dtype, &[count], |at| number(start + at[0] as f64 * step))
            }
            Linspace(start, end, steps) => Array::build(dtype, &[steps], |at| {
                let share = at[0] as f64 / (steps - 1).max(1) as f64;
                Answer::scaled(start + (end - start) * share, start.abs() + end.abs())
            }),
            Eye(size) => Array::build(dtype, &[size, size], |at| number((at[0] == at[1]).into())),
            Draw {
                distribution,
                seed,
                count,
            } => draw(distribution, seed, count, dtype),
        }]
    }
}

fn draw(distribution: Distribution, seed: u64, count: usize, dtype: DType) -> Array<Answer> {
    let key = Random(scramble(seed)).bits();
    Array::build(dtype, &[count], |at| {
        let [high, low] = threefry([key as u32, (key >> 32) as u32], [at[0] as u32, 0]);
        let bits = u64::from(high) << 32 | u64::from(low);
        match distribution {
            Distribution::Uniform => {
                let digits = 1 - Format::of(dtype).epsilon.log2() as i32;
                Value::Float(fraction(bits, digits)).into()
            }
            Distribution::Normal => {
                let digits = if dtype == DType::F64 { 32 } else { 24 };
                let radius = (-2.0 * (-fraction(bits, digits)).ln_1p()).sqrt();
                Answer::scaled(-radius * (TAU * fraction(bits << 32, digits)).cos(), radius)
            }
            Distribution::Whole(low, high) => {
                let (bits, range) = (i128::from(bits), i128::from(high) - i128::from(low));
                let above = if range < 1 << 32 {
                    (bits * range) >> 64
                } else {
                    bits % range
                };
                Value::Int(i128::from(low) + above).cast(dtype).into()
            }
        }
    })
}

/// The first `digits` bits, after a binary point.
fn fraction(bits: u64, digits: i32) -> f64 {
    (bits >> (64 - digits)) as f64 / 2f64.powi(digits)
}

/// Threefry-2x32 with twenty rounds.
fn threefry(key: [u32; 2], counter: [u32; 2]) -> [u32; 2] {
    let schedule = [key[0], key[1], 0x1BD1_1BDA ^ key[0] ^ key[1]];
    let [mut a, mut b] = counter;
    for round in 0..=20 {
        if round % 4 == 0 {
            let injection = round / 4;
            a = a.wrapping_add(schedule[injection % 3]);
            b = b
                .wrapping_add(schedule[(injection + 1) % 3])
                .wrapping_add(injection as u32);
        }
        if round < 20 {
            a = a.wrapping_add(b);
            b = a ^ b.rotate_left([13, 15, 26, 6, 17, 29, 16, 24][round % 8]);
        }
    }
    [a, b]
}

pub(super) fn add(cases: &mut Cases) {
    formulas(cases);
    draws(cases);
}

fn formulas(cases: &mut Cases) {
    for shape in [&[][..], &[0, 2], &[1], SHAPE, &[70_001]] {
        cases.add(ALL, &label(shape), Full(shape.to_vec(), 1.0), &[]);
    }
    cases.add(FLOATS, "nan", Full(vec![5], f64::NAN), &[]);
    cases.add(NUMBERS, "counting", Arange(0.0, 101.0, 1.0), &[]);
    cases.add(NUMBERS, "empty", Arange(3.0, 3.0, 1.0), &[]);
    cases.add(INTEGERS, "stepping", Arange(5.0, 99.0, 7.0), &[]);
    cases.add(
        &[I8, I32, I64, F32],
        "falling",
        Arange(9.0, -20.0, -3.0),
        &[],
    );
    cases.add(FLOATS, "fractions", Arange(-1.0, 2.1, 0.25), &[]);
    cases.add(
        &[I32, I64, BF16, F32],
        "long",
        Arange(0.0, 70_001.0, 1.0),
        &[],
    );
    for steps in [0, 1, 2, 37] {
        cases.add(FLOATS, &label(&[steps]), Linspace(-1.0, 2.5, steps), &[]);
        cases.add(ALL, &label(&[steps]), Eye(steps), &[]);
    }
}

fn draws(cases: &mut Cases) {
    for (seed, count) in [(0, 0), (1, 1), (u64::MAX, 1031)] {
        let (draw, label) = (
            |distribution| Draw {
                distribution,
                seed,
                count,
            },
            label(&[count]),
        );
        cases.add(FLOATS, &label, draw(Distribution::Uniform), &[]);
        cases.add(FLOATS, &label, draw(Distribution::Normal), &[]);
        cases.add(NUMBERS, &label, draw(Distribution::Whole(3, 100)), &[]);
        cases.add(
            &[I64],
            &format!("{label}-wide"),
            draw(Distribution::Whole(-1 << 40, 1 << 50)),
            &[],
        );
    }
}

#[test]
fn threefry_gives_the_known_answers() {
    assert_eq!(threefry([0, 0], [0, 0]), [0x6B20_0159, 0x99BA_4EFE]);
    assert_eq!(
        threefry([u32::MAX; 2], [u32::MAX; 2]),
        [0x1CB9_96FC, 0xBB00_2BE7]
    );
}
