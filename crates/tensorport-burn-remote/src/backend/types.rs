//! Burn's dtypes, scalars and options as ours.

use burn_backend::ops::{ConvOptions, InterpolateMode};
use tensorport_burn_ops::{pool::Overhang, resize::Filter};

tensorport_burn_ops::conversions!();

pub(crate) fn filter(mode: &InterpolateMode) -> Filter {
    match mode {
        InterpolateMode::Nearest => Filter::Nearest,
        InterpolateMode::NearestExact => Filter::NearestExact,
        InterpolateMode::Bilinear => Filter::Bilinear,
        InterpolateMode::Bicubic => Filter::Bicubic,
        InterpolateMode::Lanczos3 => Filter::Lanczos3,
    }
}

pub(crate) fn overhang(ceil: bool) -> Overhang {
    if ceil {
        Overhang::KeptIfItStartsInside
    } else {
        Overhang::Dropped
    }
}

pub(crate) fn conv_padding<const N: usize>(options: &ConvOptions<N>) -> [(usize, usize); N] {
    options.padding
}
