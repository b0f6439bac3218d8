//! Convolution as implicit GEMM: `out[filters, pixels] = weight × im2col(input)`.
//!
//! There is one GEMM for each group of each image, and threads share their blocks. The im2col
//! matrix is never stored whole: a thread writes the block that it needs straight into its rhs
//! panels.

use super::im2col::Im2col;
use super::map::Map;
use super::operands::{last, operands};
use super::window::{Geometry, LARGE_IMAGE};
use crate::gemm::{Gemm, Operands, Rhs};
use crate::{
    cpu::Cpu,
    matrix::Matrix,
    memory::{Ptr, Scratch},
};
use tensorport_core::op::{Activation, Window};
use tensorport_core::{Kernel, Launch, Layout, Operand, Request, Result};

/// What an `Op::Conv` does with its sums.
#[derive(Clone, Copy)]
pub struct Epilogue {
    pub bias: bool,
    pub residual: bool,
    pub activation: Option<Activation>,
}

pub struct Conv {
    gemm: Gemm,
    columns: Columns,
    groups: usize,
    /// Makes a dense copy of weights whose filters are not evenly spaced.
    densify: Option<Map>,
    /// From one filter to the next, and within one.
    weight_strides: [isize; 2],
    pub epilogue: Epilogue,
    /// From one image of the residual to the next, one channel, and one pixel.
    residual_strides: Option<[isize; 3]>,
}

/// What the weights multiply.
enum Columns {
    Windows(Im2col),
    /// The input as it is, whose windows are single pixels this far apart.
    Pixels(isize),
    /// One such pixel. It is computed as `outᵀ = pixelᵀ × weightᵀ`, to fill the vectors.
    Pixel,
}

impl Conv {
    /// `None` if the residual's pixels are not evenly spaced.
    pub fn new(
        cpu: Cpu,
        request: &Request,
        windows: &[Window],
        groups: usize,
        epilogue: Epilogue,
    ) -> Result<Option<Self>> {
        let (input, weight) = (&request.inputs[0], &request.inputs[1].layout);
        let geometry = Geometry::new(request, windows);
        let (filters, k) = (weight.shape()[0], weight.numel() / weight.shape()[0]);
        let (densify, weight_strides) = match weight.reshape(&[filters, k])? {
            Some(view) => (None, last(view.strides(), 0)),
            None => {
                let dense = Operand::new(input.dtype, Layout::dense(weight.shape())?);
                (
                    Some(Map::copy(cpu.clone(), weight, &dense)?),
                    [k as isize, 1],
                )
            }
        };
        let residual = request.inputs.last().filter(|_| epilogue.residual);
        let residual_strides = match residual.map(flat_strides).transpose()? {
            Some(None) => return Ok(None),
            strides => strides.flatten(),
        };

        let (pixels, channel_stride) =
            (geometry.output.iter().product(), input.layout.strides()[1]);
        let is_pointwise = windows
            .iter()
            .all(|it| (it.size, it.stride, it.padding) == (1, 1, 0));
        let plan = |sizes, strides| {
            Gemm::new(
                cpu,
                input.dtype,
                input.layout.shape()[0] * groups,
                sizes,
                strides,
            )
        };
        let sizes = [filters / groups, pixels, k];
        let (gemm, columns) = match flat_strides(input)?.filter(|_| is_pointwise) {
            Some(_) if pixels == 1 => {
                let [across, down] = weight_strides;
                (plan([1, sizes[0], k], Some([down, across])), Columns::Pixel)
            }
            Some([.., step]) => {
                let gemm = plan(sizes, Some([channel_stride, step])).for_pixels();
                // Maps and small depthwise layers share out channels.
                let widens = filters >= 2 * k && pixels < LARGE_IMAGE;
                (
                    if widens { gemm.shared_by_rows() } else { gemm },
                    Columns::Pixels(step),
                )
            }
            None => {
                let gemm = plan(sizes, None).for_pixels();
                let im2col = Im2col {
                    geometry,
                    channel_stride,
                };
                (gemm, Columns::Windows(im2col))
            }
        };
        Ok(Some(Self {
            gemm,
            columns,
            groups,
            densify,
            weight_strides,
            epilogue,
            residual_strides,
        }))
    }

    /// One image's bias and residual, with a row for each filter and a column for each pixel.
    pub fn terms(
        &self,
        launch: &Launch<'_>,
        firsts: &[Ptr],
        image: usize,
    ) -> (Option<Matrix>, Option<Matrix>) {
        let inputs = &launch.request().inputs;
        let bias = || firsts[2].strided(inputs[2].layout.strides()[0], 0);
        let residual = |[per_image, down, across]: [isize; 3]| {
            let first = firsts[inputs.len() - 1].offset(image as isize * per_image);
            first.strided(down, across)
        };
        (
            self.epilogue.bias.then(bias),
            self.residual_strides.map(residual),
        )
    }
}

/// The strides of `images` as `[n, channels, pixels]`, if it has any.
fn flat_strides(images: &Operand) -> Result<Option<[isize; 3]>> {
    let (outer, space) = images.layout.shape().split_at(2);
    let flat = images
        .layout
        .reshape(&[outer[0], outer[1], space.iter().product()])?;
    Ok(flat.map(|it| last(it.strides(), 0)))
}

impl Kernel for Conv {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let (firsts, inputs) = (operands(launch)?, &launch.request().inputs);
        let mut weight = firsts[1];
        let dense;
        if let Some(densify) = &self.densify {
            dense = Scratch::new(weight.dtype, inputs[1].layout.numel())?;
            // SAFETY: `dense` has scratch for the weights.
            unsafe { densify.run(&[weight], dense.ptr, &[])? };
            weight = dense.ptr;
        }
        let weight = weight.strided(self.weight_strides[0], self.weight_strides[1]);
        let ([filters, channels], strides) = (
            [0, 1].map(|axis| inputs[1].layout.shape()[axis]),
            inputs[0].layout.strides(),
        );
        let (filters, outputs) = (filters / self.groups, self.gemm.size.0 * self.gemm.size.1);
        let gemm_operands = |entry: usize| {
            let (image, group) = ((entry / self.groups) as isize, entry % self.groups);
            let source =
                firsts[0].offset(image * strides[0] + (group * channels) as isize * strides[1]);
            let weight = weight.at(group * filters, 0);
            let (lhs, rhs) = match &self.columns {
                Columns::Windows(im2col) => (weight, Rhs::Implicit(im2col, source)),
                Columns::Pixels(step) => (weight, Rhs::Strided(source.strided(strides[1], *step))),
                Columns::Pixel => (
                    source.strided(0, strides[1]),
                    Rhs::Strided(weight.transposed()),
                ),
            };
            let term = |all: Matrix| match self.columns {
                Columns::Pixel => all.at(group * filters, 0).transposed(),
                _ => all.at(group * filters, 0),
            };
            let (bias, residual) = self.terms(launch, &firsts, entry / self.groups);
            let out = firsts[inputs.len()].skip(entry * outputs);
            Operands {
                bias: bias.map(term),
                shortcut: residual.map(term),
                activation: self.epilogue.activation,
                ..Operands::new(lhs, rhs, out.pitched(self.gemm.size.1))
            }
        };
        // SAFETY: each entry is one group of one image, for which the GEMM was planned.
        unsafe { self.gemm.run(&gemm_operands) }
    }
}
