//! Sampling between elements: at a grid's points, and with a filter that prevents aliasing.
//! `interpolate`, among the pools, covers the other filters of `resize`.

use self::SamplingCall::*;
use crate::answer::{Answer, Sum};
use crate::array::{Array, for_each_index};
use crate::call::{Call, Spec};
use crate::case::{Cases, Refusal};
use crate::input::x;
use tensorport_core::DType::{self, *};
use tensorport_runtime::{
    Coordinates, Device, Filter, GridMode, GridPadding, ResizeOptions, Result, Tensor,
};

#[derive(Clone, Debug)]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum SamplingCall {
    /// Resizes the last axis, as Pillow does.
    Antialiased { size: usize, cubic: bool },
    GridSample {
        mode: Mode,
        padding: Padding,
        align_corners: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum Mode {
    Nearest,
    Bilinear,
    Bicubic,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(test, derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub(crate) enum Padding {
    Zeros,
    Border,
    Reflection,
}

impl Call for SamplingCall {
    fn spec(&self) -> Spec {
        match self {
            Antialiased { .. } => Spec::new("resize").within(16, 1),
            GridSample { .. } => Spec::new("grid_sample").within(16, 1),
        }
    }

    fn invoke(&self, x: &[Tensor], _: DType, _: &Device) -> Result<Vec<Tensor>> {
        Ok(vec![match *self {
            Antialiased { size, cubic } => {
                let filter = if cubic {
                    Filter::Cubic { a: -0.5 }
                } else {
                    Filter::Linear
                };
                let options = ResizeOptions::new(filter, Coordinates::HalfPixel);
                x[0].resize(-1, size, &options.antialias(true).exclude_outside(true))?
            }
            GridSample {
                mode,
                padding,
                align_corners,
            } => {
                let mode = [GridMode::Nearest, GridMode::Linear, GridMode::Cubic][mode as usize];
                let padding = [
                    GridPadding::Zeros,
                    GridPadding::Border,
                    GridPadding::Reflection,
                ][padding as usize];
                x[0].grid_sample(&x[1], mode, padding, align_corners)?
            }
        }])
    }

    fn oracle(&self, x: &[Array], _: DType) -> Vec<Array<Answer>> {
        vec![match *self {
            Antialiased { size, cubic } => antialiased(&x[0], size, cubic),
            GridSample {
                mode,
                padding,
                align_corners,
            } => grid_sample(&x[0], &x[1], &|size, coordinate| {
                taps(size, coordinate, mode, padding, align_corners)
            }),
        }]
    }
}

/// The weight of a sample at distance `d`: linear, or with a coefficient, cubic.
fn weight(cubic: Option<f64>, d: f64) -> f64 {
    match (cubic, d.abs()) {
        (None, d) => (1.0 - d).max(0.0),
        (Some(a), d @ ..1.0) => (a + 2.0) * d.powi(3) - (a + 3.0) * d.powi(2) + 1.0,
        (Some(a), d) => a * (d - 1.0) * (2.0 - d).max(0.0).powi(2),
    }
}

fn antialiased(x: &Array, size: usize, cubic: bool) -> Array<Answer> {
    x.map_lines(x.dtype, x.rank() - 1, size, |line| {
        let step = line.len() as f64 / size as f64;
        let blend = |output: usize| {
            let distance =
                |at: usize| (at as f64 + 0.5 - (output as f64 + 0.5) * step) / step.max(1.0);
            let weights = (0..line.len()).map(|at| weight(cubic.then_some(-0.5), distance(at)));
            let total: f64 = weights.clone().sum();
            let sum: Sum = weights
                .zip(line)
                .map(|(share, it)| share / total * it.float())
                .collect();
            Answer::scaled(sum.total(), sum.magnitude)
        };
        (0..size).map(blend).collect()
    })
}

/// The samples of an axis of `size` that a coordinate reads, and their weights.
fn taps(
    size: usize,
    coordinate: f64,
    mode: Mode,
    padding: Padding,
    aligned: bool,
) -> Vec<(usize, f64)> {
    let last = size as f64 - 1.0;
    let (low, high) = if aligned {
        (0.0, last)
    } else {
        (-0.5, last + 0.5)
    };
    let padded = |mut at: f64| {
        while padding == Padding::Reflection && low < high && !(low..=high).contains(&at) {
            at = 2.0 * at.clamp(low, high) - at;
        }
        if padding == Padding::Zeros {
            at
        } else {
            at.clamp(0.0, last)
        }
    };
    let at = low + (coordinate + 1.0) / 2.0 * (high - low);
    let around = |at: f64, cubic| {
        let places = (-1..=2).map(|step| at.floor() + f64::from(step));
        places
            .map(|place| (padded(place), weight(cubic, place - at)))
            .collect()
    };
    let all: Vec<_> = match mode {
        Mode::Nearest => vec![(padded(at).round_ties_even(), 1.0)],
        Mode::Bilinear => around(padded(at), None),
        Mode::Bicubic => around(at, Some(-0.75)),
    };
    let inside = all
        .into_iter()
        .filter(|(place, _)| (0.0..=last).contains(place));
    inside
        .map(|(place, share)| (place as usize, share))
        .collect()
}

fn grid_sample(
    x: &Array,
    grid: &Array,
    taps: &dyn Fn(usize, f64) -> Vec<(usize, f64)>,
) -> Array<Answer> {
    let (space, points) = (&x.shape[2..], &grid.shape[1..grid.rank() - 1]);
    // Rounding a coordinate moves it in proportion to its axis.
    let largest = x
        .items
        .iter()
        .map(|it| it.float().abs())
        .fold(0.0, f64::max);
    let scale = largest * space.iter().sum::<usize>() as f64;
    Array::build(x.dtype, &[&x.shape[..2], points].concat(), |index| {
        let coordinate =
            |axis| grid.float(&[&index[..1], &index[2..], &[space.len() - 1 - axis]].concat());
        let axes = Vec::from_iter((0..space.len()).map(|axis| taps(space[axis], coordinate(axis))));
        let mut sum = Sum::default();
        for_each_index(&Vec::from_iter(axes.iter().map(Vec::len)), |picks| {
            let (place, shares): (Vec<_>, Vec<_>) = axes
                .iter()
                .zip(picks)
                .map(|(taps, &pick)| taps[pick])
                .unzip();
            sum.add(x.float(&[&index[..2], &place].concat()) * shares.iter().product::<f64>());
        });
        Answer::scaled(sum.total(), scale)
    })
}

pub(super) fn add(cases: &mut Cases) {
    let shrunk = |size, cubic| Antialiased { size, cubic };
    cases.add_views(&[BF16, F32], "", shrunk(4, false), &[x(&[2, 3, 11])]);
    for size in [0, 1, 5, 17] {
        cases.add(
            &[F32],
            &format!("cubic-{size}"),
            shrunk(size, true),
            &[x(&[3, 11])],
        );
    }

    let call = |mode, padding, align_corners| GridSample {
        mode,
        padding,
        align_corners,
    };
    let plain = || call(Mode::Bilinear, Padding::Zeros, false);
    let images = [x(&[2, 3, 4, 5]), x(&[2, 3, 6, 2])];
    cases.add_views(&[BF16, F32], "", plain(), &images);
    for mode in [Mode::Nearest, Mode::Bilinear, Mode::Bicubic] {
        for padding in [Padding::Zeros, Padding::Border, Padding::Reflection] {
            for (corners, aligned) in [("edges", false), ("corners", true)] {
                let label = format!("{mode:?}-{padding:?}-{corners}").to_lowercase();
                cases.add(&[F32], &label, call(mode, padding, aligned), &images);
            }
        }
    }
    let volumes = [x(&[1, 2, 3, 1, 4]), x(&[1, 2, 3, 2, 3])];
    cases.add(
        &[F32],
        "volume",
        call(Mode::Bilinear, Padding::Reflection, true),
        &volumes,
    );
    cases.add(
        &[F32],
        "empty",
        plain(),
        &[x(&[2, 3, 4, 5]), x(&[2, 0, 6, 2])],
    );
    cases
        .add(
            &[F32],
            "refuses-grid",
            plain(),
            &[x(&[2, 3, 4, 5]), x(&[2, 3, 6, 3])],
        )
        .refused(Refusal::Shape);
}
