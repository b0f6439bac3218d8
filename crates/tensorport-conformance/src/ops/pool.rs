//! Pooling and interpolation.

use self::PoolCall::*;
use crate::accumulator::{Reducer, reduce_all};
use crate::answer::{Answer, Sum};
use crate::array::Array;
use crate::call::{Call, Spec};
use crate::case::{Cases, FLOATS, MODEL_FLOATS, NUMBERS, label};
use crate::input::x;
use crate::sliding::{SPACE, Sliding, image, plane, sliding};
use tensorport_core::DType::{self, *};
use tensorport_runtime::{Device, Interpolation, PoolOptions, Result, Tensor};

#[derive(Clone, Debug)]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum PoolCall {
    MaxPool {
        size: Vec<usize>,
        sliding: Sliding,
        ceil: bool,
    },
    AvgPool {
        size: Vec<usize>,
        sliding: Sliding,
        ceil: bool,
        count_padding: bool,
    },
    Resize(Vec<usize>, Resampling),
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum Resampling {
    Nearest,
    NearestExact,
    Linear { align_corners: bool },
    Cubic { align_corners: bool },
    Area,
}

impl Call for PoolCall {
    fn spec(&self) -> Spec {
        match self {
            MaxPool { sliding, .. } => {
                Spec::new(sliding.pick(["max_pool1d", "max_pool2d", "max_pool3d"]))
            }
            AvgPool { sliding, .. } => {
                Spec::new(sliding.pick(["avg_pool1d", "avg_pool2d", "avg_pool3d"])).within(32, 1)
            }
            Resize(_, Resampling::Area) => Spec::new("adaptive_avg_pool").within(16, 1),
            Resize(..) => Spec::new("interpolate").within(16, 1),
        }
    }

    fn invoke(&self, x: &[Tensor], _: DType, _: &Device) -> Result<Vec<Tensor>> {
        Ok(vec![match *self {
            MaxPool {
                ref size,
                ref sliding,
                ceil,
            } => {
                let methods = [Tensor::max_pool1d, Tensor::max_pool2d, Tensor::max_pool3d];
                sliding.pick(methods)(&x[0], &pool_options(size, sliding, ceil))?
            }
            AvgPool {
                ref size,
                ref sliding,
                ceil,
                count_padding,
            } => {
                let methods = [Tensor::avg_pool1d, Tensor::avg_pool2d, Tensor::avg_pool3d];
                let options = pool_options(size, sliding, ceil).count_include_pad(count_padding);
                sliding.pick(methods)(&x[0], &options)?
            }
            Resize(ref sizes, resampling) => invoke_resize(&x[0], sizes, resampling)?,
        }])
    }

    fn oracle(&self, x: &[Array], _: DType) -> Vec<Array<Answer>> {
        vec![match *self {
            MaxPool {
                ref size,
                ref sliding,
                ceil,
            } => pool(&x[0], size, sliding, ceil, None),
            AvgPool {
                ref size,
                ref sliding,
                ceil,
                count_padding,
            } => pool(&x[0], size, sliding, ceil, Some(count_padding)),
            Resize(ref sizes, resampling) => resize(&x[0], sizes, resampling),
        }]
    }
}

fn pool_options(size: &[usize], sliding: &Sliding, ceil: bool) -> PoolOptions {
    let Sliding {
        stride,
        padding,
        dilation,
    } = sliding;
    PoolOptions::new(size)
        .stride(stride)
        .padding(padding)
        .dilation(dilation)
        .ceil_mode(ceil)
}

fn invoke_resize(x: &Tensor, sizes: &[usize], resampling: Resampling) -> Result<Tensor> {
    let mode = match resampling {
        Resampling::Area => return x.adaptive_avg_pool(sizes),
        Resampling::Nearest => Interpolation::Nearest,
        Resampling::NearestExact => Interpolation::NearestExact,
        Resampling::Linear { align_corners } => Interpolation::Linear { align_corners },
        Resampling::Cubic { align_corners } => Interpolation::Cubic { align_corners },
    };
    x.interpolate(sizes, mode)
}

/// The maximum of each window, or with `count_padding` given, the mean.
fn pool(
    x: &Array,
    taps: &[usize],
    sliding: &Sliding,
    ceil: bool,
    count_padding: Option<bool>,
) -> Array<Answer> {
    Array::build(
        x.dtype,
        &sliding.shape(x, x.shape[1], taps, ceil),
        |index| {
            let (input, mut seen) = (&x.items[plane(x, index[0], index[1])], Vec::new());
            sliding.for_each_tap(&x.shape[2..], &index[2..], taps, |_, at| {
                seen.push(input[at])
            });
            let padded_taps = |axis: usize| {
                let end = (x.shape[2 + axis] + sliding.padding[axis]) as isize;
                (0..taps[axis])
                    .filter(|&tap| sliding.reach(axis, index[2 + axis], tap) < end)
                    .count()
            };
            let count = match count_padding {
                None => return reduce_all(Reducer::Max, x.dtype, &seen),
                Some(true) => (0..taps.len()).map(padded_taps).product(),
                Some(false) => seen.len(),
            };
            let sum: Sum = seen.iter().map(|value| value.float()).collect();
            Answer::scaled(sum.total() / count as f64, sum.magnitude / count as f64)
        },
    )
}

/// Resizes each spatial axis in turn.
fn resize(x: &Array, sizes: &[usize], resampling: Resampling) -> Array<Answer> {
    let mut result = x.map(x.dtype, Answer::from);
    for (axis, &size) in (2..).zip(sizes) {
        result = result.map_lines(x.dtype, axis, size, |line| {
            let blend = |at| match &samples(resampling, line.len(), size, at)[..] {
                [(only, _)] => line[*only],
                taps => {
                    let value = taps
                        .iter()
                        .map(|&(from, share)| line[from].value.float() * share);
                    let scale = taps
                        .iter()
                        .map(|&(from, _)| line[from].scale)
                        .fold(0.0, f64::max);
                    Answer::scaled(value.collect::<Sum>().total(), scale)
                }
            };
            (0..size).map(blend).collect()
        });
    }
    result
}

/// The inputs, and their weights, behind output `at` of an axis that goes from `from` elements to `to`.
fn samples(resampling: Resampling, from: usize, to: usize, at: usize) -> Vec<(usize, f64)> {
    let around = |align_corners: bool, radius: i32, weight: fn(f64) -> f64| {
        let point = match align_corners {
            true => (at * (from - 1)) as f64 / (to - 1).max(1) as f64,
            false => ((2 * at + 1) * from) as f64 / (2 * to) as f64 - 0.5,
        };
        let places = (1 - radius..=radius).map(|step| point.floor() + f64::from(step));
        places
            .map(|place| {
                (
                    (place as usize).min(from - 1),
                    weight((place - point).abs()),
                )
            })
            .collect()
    };
    // PyTorch's rounding of the scale, and of the product, decides which sample is taken.
    let nearest = |offset: f32| {
        let place = from as f32 / to as f32 * (at as f32 + offset);
        vec![((place as usize).min(from - 1), 1.0)]
    };
    match resampling {
        Resampling::Nearest => nearest(0.0),
        Resampling::NearestExact => nearest(0.5),
        Resampling::Linear { align_corners } => around(align_corners, 1, |distance| 1.0 - distance),
        Resampling::Cubic { align_corners } => {
            around(align_corners, 2, |distance| match distance {
                ..=1.0 => 1.25 * distance.powi(3) - 2.25 * distance.powi(2) + 1.0,
                _ => -0.75 * (distance - 1.0) * (distance - 2.0).powi(2),
            })
        }
        Resampling::Area => {
            let window = at * from / to..((at + 1) * from).div_ceil(to);
            window
                .clone()
                .map(|input| (input, 1.0 / window.len() as f64))
                .collect()
        }
    }
}

pub(super) fn add(cases: &mut Cases) {
    (1..=3).for_each(|dimensions| pools(cases, dimensions));
    let stem = MaxPool {
        size: vec![3, 3],
        sliding: sliding(2, 2, 1, 1),
        ceil: false,
    };
    cases.add(MODEL_FLOATS, "stem", stem, &[x(&[2, 17, 56, 57])]);
    resizing(cases);
}

fn pools(cases: &mut Cases, dimensions: usize) {
    let input = || image(2, 3, &SPACE[..dimensions]);
    let size = || [3, 2, 2][..dimensions].to_vec();
    let max = |sliding, ceil| MaxPool {
        size: size(),
        sliding,
        ceil,
    };
    let mean = |sliding, ceil, count_padding| AvgPool {
        size: size(),
        sliding,
        ceil,
        count_padding,
    };
    let padded = || sliding(dimensions, 2, 1, 1);
    for (call, dtypes) in [
        (max(padded(), false), NUMBERS),
        (mean(padded(), false, true), FLOATS),
    ] {
        cases.add_views(dtypes, "", call.clone(), &[input()]);
        cases.add(dtypes, "special", call.clone(), &[input().spiked(9)]);
        cases.add(dtypes, "negative", call.clone(), &[input().whole(-9, -1)]);
        cases.add(dtypes, "empty", call, &[image(0, 3, &SPACE[..dimensions])]);
    }
    cases.add(
        FLOATS,
        "dilated",
        max(sliding(dimensions, 1, 1, 2), false),
        &[input()],
    );
    cases.add(
        FLOATS,
        "padding-uncounted",
        mean(padded(), false, false),
        &[input()],
    );
    for (stride, padding) in [(2, 0), (2, 1), (3, 0), (3, 1)] {
        let sliding = || sliding(dimensions, stride, padding, 1);
        let label = format!("ceil-stride-{stride}-padding-{padding}");
        cases.add(&[F32], &label, max(sliding(), true), &[input()]);
        cases.add(&[F32], &label, mean(sliding(), true, true), &[input()]);
        cases.add(
            &[F32],
            &format!("{label}-uncounted"),
            mean(sliding(), true, false),
            &[input()],
        );
    }
    let whole = [70, 65, 1][..dimensions].to_vec();
    let positive = [image(1, 2, &whole).between(0.5, 2.0)];
    let sliding = sliding(dimensions, 1, 0, 1);
    let call = AvgPool {
        size: whole,
        sliding,
        ceil: false,
        count_padding: true,
    };
    cases.add(MODEL_FLOATS, "accumulates", call, &positive);
}

fn resizing(cases: &mut Cases) {
    let ways = [
        ("area", Resampling::Area),
        ("nearest", Resampling::Nearest),
        ("nearest-exact", Resampling::NearestExact),
        (
            "linear",
            Resampling::Linear {
                align_corners: false,
            },
        ),
        (
            "linear-aligned",
            Resampling::Linear {
                align_corners: true,
            },
        ),
        (
            "cubic",
            Resampling::Cubic {
                align_corners: false,
            },
        ),
        (
            "cubic-aligned",
            Resampling::Cubic {
                align_corners: true,
            },
        ),
    ];
    for (way, resampling) in ways {
        let call = |sizes: &[usize]| Resize(sizes.to_vec(), resampling);
        cases.add_views(FLOATS, way, call(&[4, 9]), &[x(&[2, 3, 7, 5])]);
        cases.add(
            FLOATS,
            &format!("{way}-empty"),
            call(&[4, 9]),
            &[x(&[0, 3, 7, 5])],
        );
        for sizes in [&[1, 1][..], &[3, 2], &[6, 8], &[12, 16], &[13], &[5, 3, 4]] {
            let input = [image(1, 2, &[6, 8, 2][..sizes.len()])];
            cases.add(
                &[BF16, F32],
                &format!("{way}-{}", label(sizes)),
                call(sizes),
                &input,
            );
        }
        // On each axis, rounding the scale to f32 moves a nearest sample.
        cases.add(
            &[F32],
            &format!("{way}-rounded-scale"),
            call(&[82, 61]),
            &[x(&[1, 1, 4, 2])],
        );
    }
}
