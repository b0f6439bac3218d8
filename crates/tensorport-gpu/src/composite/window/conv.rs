//! One convolution or its transpose, as the host and as the direct kernel sees it.

use super::image::{Image, ImageArgs};
use crate::composite::epilogue::{Epilogue, Terms};
use crate::plan::{View, arguments};
use crate::shader::{Memory, Strides};
use cubecl::prelude::*;
use tensorport_core::op::Window;

pub(super) struct Problem<'a> {
    pub x: &'a View,
    pub weight: &'a View,
    pub terms: &'a Terms,
    pub output: &'a View,
    pub windows: &'a [Window],
    pub groups: usize,
    pub transposed: bool,
}

impl Problem<'_> {
    /// The output channels of one group.
    pub fn filters(&self) -> usize {
        self.output.shape()[1] / self.groups
    }

    /// The input channels of one group.
    pub fn channels(&self) -> usize {
        self.x.shape()[1] / self.groups
    }

    /// The multiply-adds of one result.
    pub fn k(&self) -> usize {
        self.weight.layout.numel() / self.output.shape()[1]
    }

    /// The batch and the spatial axes of the output.
    pub fn pixels(&self) -> Vec<usize> {
        [&self.output.shape()[..1], &self.output.shape()[2..]].concat()
    }

    /// The kernel's argument.
    pub fn convolution(&self) -> ConvolutionArgs {
        let Self {
            x,
            weight,
            terms,
            output,
            windows,
            groups,
            transposed,
        } = *self;
        let (filter_axis, channel_axis) = if transposed { (1, 0) } else { (0, 1) };
        ConvolutionArgs {
            image: ImageArgs::new(x, 1, windows, transposed),
            filters: self.filters(),
            channels: self.channels(),
            weight: weight.read(1),
            group_stride: weight.stride(0).wrapping_mul(weight.shape()[0] / groups),
            filter_stride: weight.stride(filter_axis),
            channel_stride: weight.stride(channel_axis),
            tap_strides: weight.strides()[2..].into(),
            epilogue: terms.epilogue(1),
            bias_stride: terms.bias.as_ref().map_or(0, |bias| bias.stride(0)),
            output: output.write(1),
            output_channel_stride: output.stride(1),
            pixel_strides: [&output.strides()[..1], &output.strides()[2..]].concat(),
        }
    }
}

arguments! {
    pub(super) struct Convolution from ConvolutionArgs {
        pub image: Image,
        /// The output channels of one group.
        pub filters: usize,
        /// The input channels of one group.
        pub channels: usize,
        pub weight: Memory,
        group_stride: usize,
        filter_stride: usize,
        channel_stride: usize,
        pub tap_strides: Strides,
        epilogue: Epilogue,
        bias_stride: usize,
        output: Memory,
        output_channel_stride: usize,
        /// Along the batch and the spatial axes.
        pub pixel_strides: Strides,
    }
}

#[cube]
impl Convolution {
    /// The position of a weight's first tap. The filter and the channel count within the group.
    pub fn first_tap(&self, group: usize, filter: usize, channel: usize) -> usize {
        group * self.group_stride + filter * self.filter_stride + channel * self.channel_stride
    }

    /// Applies the epilogue to a sum and stores it, at a position that `pixel_strides` gave.
    pub fn finish(&self, channel: usize, pixel: usize, sum: f32) {
        let position = pixel + channel * self.output_channel_stride;
        let value = self
            .epilogue
            .apply_one(sum, channel * self.bias_stride, position);
        self.output.store::<f32>(position, value);
    }
}
