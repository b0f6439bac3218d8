//! Sampling images at a grid of points, with Burn's options.

use burn_backend::ops::{GridSampleOptions, GridSamplePaddingMode, InterpolateMode};
use tensorport_runtime::{Error, GridMode, GridPadding, Result, Tensor};

pub(crate) fn sample(x: &Tensor, grid: &Tensor, options: &GridSampleOptions) -> Result<Tensor> {
    let mode = match options.mode {
        InterpolateMode::Nearest => GridMode::Nearest,
        InterpolateMode::Bilinear => GridMode::Linear,
        InterpolateMode::Bicubic => GridMode::Cubic,
        InterpolateMode::Lanczos3 => {
            return Err(Error::invalid_argument(
                "grid_sample_2d",
                "Lanczos3 is only for resizing",
            ));
        }
    };
    let padding = match options.padding_mode {
        GridSamplePaddingMode::Zeros => GridPadding::Zeros,
        GridSamplePaddingMode::Border => GridPadding::Border,
        GridSamplePaddingMode::Reflection => GridPadding::Reflection,
    };
    x.grid_sample(grid, mode, padding, options.align_corners)
}
