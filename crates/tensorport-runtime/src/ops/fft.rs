//! Discrete Fourier transforms: Cooley–Tukey with a matmul for each radix, and Bluestein's algorithm
//! for lengths that have no small factor.
//!
//! A complex number is a last axis of two floats. Multiplying by one is a rotary embedding.

use super::creation::float_table;
use crate::args::resolve_axis;
use crate::op_error::{invalid_argument, invalid_shape};
use crate::tensor::DTypes;
use crate::{Axis, PadMode, Result, Tensor};
use std::f64::consts::FRAC_PI_2;

/// The longest transform that is one matmul. Up to here its arithmetic costs less than a split's copies.
const LARGEST_RADIX: usize = 128;

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// The discrete Fourier transform of complex numbers `[.., 2]` along `axis`, which does not count
    /// their last. With a `length`, the signal is first cut or padded with zeros to that.
    ///
    /// Any length `n` takes time in proportion to `n log n`.
    #[doc(alias = "dft")]
    pub fn fft(&self, length: Option<usize>, axis: impl Axis) -> Result<Self> {
        let axis = self.complex_axis(axis)?;
        let signals = self.signals(axis, length)?;
        transform(&signals)?
            .movedim(-2, axis)?
            .to_dtype(self.dtype())
    }

    /// The inverse of [`fft`](Self::fft), which divides by the length.
    pub fn ifft(&self, length: Option<usize>, axis: impl Axis) -> Result<Self> {
        let axis = self.complex_axis(axis)?;
        let spectra = self.signals(axis, length)?;
        inverse(&spectra)?.movedim(-2, axis)?.to_dtype(self.dtype())
    }

    /// The first `length / 2 + 1` bins of the [`fft`](Self::fft) of real numbers, as `[.., 2]`.
    ///
    /// ```
    /// # use {tensorport_ndarray as _, tensorport_runtime::*};
    /// # let device = Device::auto()?;
    /// let x = Tensor::from_slice(&[1f32, 2., 3., 4.], [4], &device)?;
    /// assert_eq!(x.rfft(None, -1)?.to_vec::<f32>()?, [10., 0., -2., 2., -2., 0.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn rfft(&self, length: Option<usize>, axis: impl Axis) -> Result<Self> {
        let axis = self.axis(axis)?;
        let signals = self.unsqueeze(-1)?.signals(axis, length)?;
        one_sided(&signals)?
            .movedim(-2, axis)?
            .to_dtype(self.dtype())
    }

    /// The inverse of [`rfft`](Self::rfft). The `length` is `2 × (bins - 1)` unless it is given.
    pub fn irfft(&self, length: Option<usize>, axis: impl Axis) -> Result<Self> {
        let axis = self.complex_axis(axis)?;
        let n = length.unwrap_or_else(|| 2 * self.size_at(axis).saturating_sub(1));
        let bins = if n == 0 { 0 } else { n / 2 + 1 };
        let half = self.signals(axis, Some(bins))?;
        let conjugate = float_table(&[2], half.dtype(), self.device(), |part| [1.0, -1.0][part])?;
        let mirrored = half.narrow(-2, 1, n - bins)?.flip(-2)?.mul(&conjugate)?;
        let signals = inverse(&Self::cat(&[half, mirrored], -2)?)?.select(-1, 0)?;
        signals.movedim(-1, axis)?.to_dtype(self.dtype())
    }

    /// The short-time Fourier transform of real signals `[.., samples]`, as
    /// `[.., n_fft / 2 + 1, frames, 2]`.
    ///
    /// A `window` shorter than `n_fft` lies in the middle of its frame. With `center`, each end of the
    /// signal is first mirrored for half a frame.
    pub fn stft(
        &self,
        n_fft: usize,
        hop_length: usize,
        window: Option<&Self>,
        center: bool,
    ) -> Result<Self> {
        self.expect(DTypes::Floats)?;
        if n_fft == 0 || hop_length == 0 {
            return Err(invalid_argument("n_fft and hop_length must be above 0"));
        }
        let wide = self.dtype().compute_dtype();
        let mut signal = self.to_dtype(wide)?;
        if center {
            signal = signal.pad_with(&[(n_fft / 2, n_fft / 2)], PadMode::Reflect)?;
        }
        let mut frames = signal.unfold(-1, n_fft, hop_length)?;
        if let Some(window) = window {
            self.expect_like(window)?;
            let spare = n_fft
                .checked_sub(window.numel())
                .filter(|_| window.rank() == 1)
                .ok_or_else(|| {
                    invalid_shape(
                        window.shape(),
                        format!("a window is a vector of at most {n_fft}"),
                    )
                })?;
            frames = frames.mul(
                window
                    .to_dtype(wide)?
                    .pad(&[(spare / 2, spare.div_ceil(2))], 0)?,
            )?;
        }
        one_sided(&frames.unsqueeze(-1)?)?
            .transpose(-3, -2)?
            .to_dtype(self.dtype())
    }

    fn complex_axis(&self, axis: impl Axis) -> Result<usize> {
        if self.rank() == 0 || self.size_at(self.rank() - 1) != 2 {
            return Err(invalid_shape(
                self.shape(),
                "complex numbers have a last axis of 2",
            ));
        }
        resolve_axis(axis, self.rank() - 1)
    }

    /// The signals along `axis` as `[.., length, parts]`, in the dtype that they are computed in.
    fn signals(&self, axis: usize, length: Option<usize>) -> Result<Self> {
        self.expect(DTypes::Floats)?;
        let size = self.size_at(axis);
        let length = length.unwrap_or(size);
        if length == 0 {
            return Err(invalid_argument("the length must be above 0"));
        }
        let cut = self.narrow(axis, 0, length.min(size))?.movedim(axis, -2)?;
        cut.to_dtype(self.dtype().compute_dtype())?
            .pad(&[(0, length.saturating_sub(size)), (0, 0)], 0)
    }
}

/// The first half of the transform of real signals `[.., n, 1]`.
fn one_sided(x: &Tensor) -> Result<Tensor> {
    let n = x.size(-2)?;
    // With one part in and half the bins out, a matmul does a quarter of the work.
    // A large matrix is worth making only for as many signals as it has rows.
    match n <= LARGEST_RADIX || n <= 4 * LARGEST_RADIX && n * n <= x.layout.numel() {
        true => direct(x, n / 2 + 1),
        false => transform(&x.pad(&[(0, 1)], 0)?)?.narrow(-2, 0, n / 2 + 1),
    }
}

/// The transform of `[.., n, 2]`.
fn transform(x: &Tensor) -> Result<Tensor> {
    let n = x.size(-2)?;
    if n <= LARGEST_RADIX {
        return direct(x, n);
    }
    let radices = (2..=LARGEST_RADIX).filter(|&radix| n.is_multiple_of(radix));
    match radices.min_by_key(|&radix| radix + n / radix) {
        Some(radix) => cooley_tukey(x, radix, n / radix),
        None => bluestein(x, n),
    }
}

/// Swapping the real and imaginary parts, before and after, turns a transform into its inverse.
fn inverse(x: &Tensor) -> Result<Tensor> {
    transform(&x.flip(-1)?)?.flip(-1)?.div(x.size(-2)? as f64)
}

/// The first `bins` of the transform of `[.., n, parts]`, by its definition.
fn direct(x: &Tensor, bins: usize) -> Result<Tensor> {
    let (n, parts, rows) = (x.size(-2)?, x.size(-1)?, x.rank() - 2);
    let roots = Vec::from_iter((0..n).map(|k| root(k, n)));
    let matrix = float_table(&[n * parts, 2 * bins], x.dtype(), x.device(), |at| {
        let (row, column) = (at / (2 * bins), at % (2 * bins));
        let [re, im] = roots[row / parts * (column / 2) % n];
        [[re, im], [-im, re]][row % parts][column % 2]
    })?;
    let spectra = x.merged(rows..rows + 2)?.merged(0..rows)?.matmul(&matrix)?;
    spectra.reshaped(&[&x.dims()[..rows], &[bins.into(), 2.into()]].concat())
}

/// Takes the signal as a matrix `[radix, rest]`: transforms its columns, applies the twiddle factors,
/// and transforms its rows.
fn cooley_tukey(x: &Tensor, radix: usize, rest: usize) -> Result<Tensor> {
    let dims = x.dims();
    let matrix = x.reshaped(
        &[
            &dims[..x.rank() - 2],
            &[radix.into(), rest.into(), 2.into()],
        ]
        .concat(),
    )?;
    let columns = direct(&matrix.transpose(-3, -2)?, radix)?;
    let twiddles = complex_table(&[rest, radix], x, |at| {
        root(at / radix * (at % radix), radix * rest)
    })?;
    let rows = times(&columns, &twiddles)?.transpose(-3, -2)?;
    transform(&rows)?.transpose(-3, -2)?.reshaped(&dims)
}

/// The transform as a convolution with a chirp, which transforms of a power of two carry out.
fn bluestein(x: &Tensor, n: usize) -> Result<Tensor> {
    let padded = (2 * n - 1).next_power_of_two();
    let chirp = |k: usize| root(((k as u128).pow(2) % (2 * n as u128)) as usize, 2 * n);
    let chirps = complex_table(&[n], x, chirp)?;
    let filter = complex_table(&[padded], x, |at| match at.min(padded - at) {
        k if k < n => {
            let [re, im] = chirp(k);
            [re, -im]
        }
        _ => [0.0; 2],
    })?;
    let spectrum = transform(&times(x, &chirps)?.pad(&[(0, padded - n), (0, 0)], 0)?)?;
    let convolved = inverse(&times(&spectrum, &transform(&filter)?)?)?;
    times(&convolved.narrow(-2, 0, n)?, &chirps)
}

/// The complex product. `factors` broadcasts to `x`.
fn times(x: &Tensor, factors: &Tensor) -> Result<Tensor> {
    let (re, im) = (factors.select(-1, 0)?, factors.select(-1, 1)?);
    x.flatten(-2, -1)?
        .rope_interleaved(&re, &im)?
        .reshaped(&x.dims())
}

/// Complex numbers `[shape.., 2]` in the dtype of `like`, on its device.
fn complex_table(
    shape: &[usize],
    like: &Tensor,
    entry: impl Fn(usize) -> [f64; 2],
) -> Result<Tensor> {
    float_table(&[shape, &[2]].concat(), like.dtype(), like.device(), |at| {
        entry(at / 2)[at % 2]
    })
}

/// `e^(-2πik/n)` for `k` below `n`. It is exact on the axes and symmetric about them, so that what
/// should cancel does.
fn root(k: usize, n: usize) -> [f64; 2] {
    let (quadrant, within) = (4 * k / n, 4 * k % n);
    let sine = |steps: usize| (FRAC_PI_2 * steps as f64 / n as f64).sin();
    let (cos, sin) = (sine(n - within), sine(within));
    [[cos, -sin], [-sin, -cos], [-cos, sin], [sin, cos]][quadrant]
}
