//! Deformable convolution: each tap of each window is moved by an offset, read between pixels,
//! and scaled by a mask. The samples then meet the weight in a matrix product.

use super::pixels::{Pixels, neighbours};
use super::{sizes, table, table_size, widened};
use tensorport_runtime::{Error, Result, Tensor};

const OP: &str = "deform_conv2d";

/// Where each tap of each window reads.
pub struct Deformation {
    /// The input, the offset, the weight and any mask, as they came.
    operands: Vec<Tensor>,
    /// `[n × offset groups, channels of one, pixels]`.
    images: Tensor,
    /// `[weight groups, outputs of one, inputs of one × taps]`.
    weight: Tensor,
    /// `[n × offset groups, 1, taps × windows]`, as are the corners' shares.
    mask: Option<Tensor>,
    corners: Vec<Corner>,
    output: [usize; 4],
}

/// One of the four pixels around each tap.
struct Corner {
    pixels: Pixels,
    /// Its share along the rows, and along the columns.
    shares: [Tensor; 2],
    /// How each share changes with the offset: by 1 or -1.
    slopes: [i32; 2],
}

impl Deformation {
    /// Checks the operands, and finds the pixels around each tap.
    pub fn new(
        x: &Tensor,
        offset: &Tensor,
        weight: &Tensor,
        mask: Option<&Tensor>,
        [stride, padding, dilation]: [[usize; 2]; 3],
        [weight_groups, offset_groups]: [usize; 2],
    ) -> Result<Self> {
        let [n, channels, rows, columns] = sizes(OP, x)?;
        let [outputs, inputs, kernel @ ..] = sizes::<4>(OP, weight)?;
        if inputs * weight_groups != channels
            || [(outputs, weight_groups), (channels, offset_groups)]
                .iter()
                .any(|&(count, groups)| groups == 0 || count % groups != 0)
        {
            let rule = "the channels must match the weight's, and divide into the groups";
            return Err(Error::shape_mismatch(OP, x.shape(), weight.shape(), rule));
        }
        let count = |axis: usize| {
            let extent = kernel[axis].checked_sub(1)? * dilation[axis] + 1;
            let room = ([rows, columns][axis] + 2 * padding[axis]).checked_sub(extent)?;
            Some(room.checked_div(stride[axis])? + 1)
        };
        let (Some(down), Some(across)) = (count(0), count(1)) else {
            return Err(Error::shape_mismatch(
                OP,
                x.shape(),
                weight.shape(),
                "no window fits the input",
            ));
        };
        let (batch, taps, windows) = (n * offset_groups, kernel[0] * kernel[1], down * across);
        for (tensor, each) in [(offset, 2)].into_iter().chain(mask.zip(Some(1))) {
            let expected = [n, offset_groups * taps * each, down, across];
            if tensor.shape() != expected {
                let rule = "each tap of each window needs two offsets, and one value of a mask";
                return Err(Error::shape_mismatch(OP, &expected, tensor.shape(), rule));
            }
        }

        let images = [batch, channels / offset_groups, rows, columns];
        let moves = widened(offset)?.reshape([batch, kernel[0], kernel[1], 2, down, across])?;
        let around = |axis: usize, count: usize, shape: [usize; 4]| {
            let place = |at: usize| at / count * dilation[axis] + at % count * stride[axis];
            let entries = table_size(OP, kernel[axis].saturating_mul(count))?;
            let places = (0..entries).map(|at| place(at) as f64 - padding[axis] as f64);
            let at = moves
                .select(3, axis)?
                .add(table(&Vec::from_iter(places), &shape, &moves)?)?;
            neighbours(&at.reshape([batch, 1, taps * windows])?)
        };
        let sides = around(1, across, [1, kernel[1], 1, across])?;
        let mut corners = Vec::new();
        for ((row, vertical), rise) in around(0, down, [kernel[0], 1, down, 1])?
            .iter()
            .zip([-1, 1])
        {
            for ((column, horizontal), run) in sides.iter().zip([-1, 1]) {
                corners.push(Corner {
                    pixels: Pixels::new(images, row, column)?,
                    shares: [vertical.clone(), horizontal.clone()],
                    slopes: [rise, run],
                });
            }
        }
        Ok(Self {
            operands: [x, offset, weight]
                .into_iter()
                .chain(mask)
                .cloned()
                .collect(),
            images: widened(x)?.reshape([batch, images[1], rows * columns])?,
            weight: widened(weight)?.reshape([
                weight_groups,
                outputs / weight_groups,
                inputs * taps,
            ])?,
            mask: mask
                .map(|mask| widened(mask)?.reshape([batch, 1, taps * windows]))
                .transpose()?,
            corners,
            output: [n, outputs, down, across],
        })
    }

    /// The output, without a bias.
    pub fn convolve(&self) -> Result<Tensor> {
        let columns = self.by_weight_group(&self.masked(&self.samples()?)?, 2)?;
        self.weight
            .matmul(&columns)?
            .to_dtype(self.operands[0].dtype())?
            .reshape(self.output)
    }

    /// The gradients of the input, the offset, the weight and any mask, from the output's.
    pub fn gradients(&self, grad: &Tensor) -> Result<Vec<Tensor>> {
        let (grad, samples) = (self.by_weight_group(&widened(grad)?, 1)?, self.samples()?);
        let columns = self.by_weight_group(&self.masked(&samples)?, 2)?;
        let of_weight = grad.matmul(&columns.t()?)?.sum(0)?;
        let of_columns = self.weight.t()?.matmul(&grad)?.reshape(samples.shape())?;
        let of_samples = self.masked(&of_columns)?;

        let mut of_images = self.images.zeros_like()?;
        let mut of_moves = vec![self.corners[0].shares[0].zeros_like()?; 2];
        for Corner {
            pixels,
            shares,
            slopes,
        } in &self.corners
        {
            of_images = pixels.add(of_images, &of_samples.mul(shares[0].mul(&shares[1])?)?)?;
            let pull = pixels
                .read(&self.images)?
                .mul(&of_samples)?
                .sum_keepdim(1)?;
            for (axis, sum) in of_moves.iter_mut().enumerate() {
                *sum = sum.add(pull.mul(&shares[1 - axis])?.mul(slopes[axis])?)?;
            }
        }
        // A tap's two offsets are neighbouring channels.
        let windows = self.output[2] * self.output[3];
        let of_offset = Tensor::stack(&of_moves, 0)?;
        let of_offset = of_offset.reshape([2, of_moves[0].numel() / windows, windows])?;

        let mut grads = vec![of_images, of_offset.transpose(0, 1)?, of_weight];
        if self.mask.is_some() {
            grads.push(of_columns.mul(samples)?.sum(1)?);
        }
        let like = |(grad, it): (&Tensor, &Tensor)| grad.to_dtype(it.dtype())?.reshape(it.shape());
        grads.iter().zip(&self.operands).map(like).collect()
    }

    /// What each tap reads: `[n × offset groups, channels of one, taps × windows]`.
    fn samples(&self) -> Result<Tensor> {
        let zero = Tensor::zeros([], self.images.dtype(), self.images.device())?;
        self.corners
            .iter()
            .try_fold(zero, |sum, Corner { pixels, shares, .. }| {
                sum.add(pixels.read(&self.images)?.mul(shares[0].mul(&shares[1])?)?)
            })
    }

    fn masked(&self, samples: &Tensor) -> Result<Tensor> {
        self.mask
            .as_ref()
            .map_or(Ok(samples.clone()), |mask| samples.mul(mask))
    }

    /// `[n, weight groups, the size of the weight's axis, windows]`.
    fn by_weight_group(&self, tensor: &Tensor, axis: usize) -> Result<Tensor> {
        let ([n, _, down, across], weight) = (self.output, self.weight.shape());
        tensor.reshape([n, weight[0], weight[axis], down * across])
    }
}
