//! Sampling images at a grid of points, with Burn's options.

use super::resize::Filter;
use tensorport_runtime::{Error, GridMode, Result};

/// The runtime's mode for one of Burn's filters, of which some only resize.
pub fn mode(filter: Filter) -> Result<GridMode> {
    match filter {
        Filter::Nearest => Ok(GridMode::Nearest),
        Filter::Bilinear => Ok(GridMode::Linear),
        Filter::Bicubic => Ok(GridMode::Cubic),
        Filter::NearestExact | Filter::Lanczos3 => Err(Error::invalid_argument(
            "grid_sample_2d",
            format!("{filter:?} is only for resizing"),
        )),
    }
}
