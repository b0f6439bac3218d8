//! Pooling, and its inverse.

use super::common::{expect_dims, expect_rank, filled, in_floats, positions, product};
use super::reduce::mean;
use super::window::{Window, Windows, with_margins};
use crate::node::Node;
use crate::op::{Op, many, one};
use crate::value::sizes;
use tensorport_runtime::{Dims, PoolOptions, ReduceOp, Result, Tensor};

pub(super) const OPS: &[Op] = &[
    one("AveragePool", |node| average_pool(node, &node.tensor(0)?)),
    one("GlobalAveragePool", |node| globally(&node.tensor(0)?, mean)),
    one("GlobalLpPool", |node| {
        lp(node, |x| globally(x, |x, axes| x.sum_keepdim(axes)))
    }),
    one("GlobalMaxPool", |node| {
        globally(&node.tensor(0)?, |x, axes| x.max_keepdim(axes))
    }),
    one("LpPool", lp_pool),
    many("MaxPool", max_pool),
    one("MaxUnpool", max_unpool),
];

fn globally(x: &Tensor, reduce: fn(&Tensor, &[usize]) -> Result<Tensor>) -> Result<Tensor> {
    expect_rank(x, 2)?;
    reduce(x, &Vec::from_iter(2..x.rank()))
}

/// A pool's windows over one input.
struct Pool<'a> {
    node: &'a Node<'a>,
    windows: Windows,
    ceil: bool,
}

impl<'a> Pool<'a> {
    fn new(node: &'a Node, x: &Tensor) -> Result<Self> {
        let windows = Windows::new(node, x, node.attribute("kernel_shape")?)?;
        Ok(Self {
            node,
            windows,
            ceil: node.attribute_or("ceil_mode", false)?,
        })
    }

    /// The options for an input that has been framed.
    fn unpadded(&self) -> PoolOptions {
        let options = PoolOptions::new(self.windows.each(|it| it.size));
        options
            .stride(self.windows.each(|it| it.stride))
            .dilation(self.windows.each(|it| it.dilation))
    }

    /// The options for the input as it is, if kernels take its padding.
    fn padded(&self) -> Option<PoolOptions> {
        let suits =
            |window: &Window| window.pads[0] == window.pads[1] && window.pads[0] <= window.size / 2;
        let options = self
            .unpadded()
            .padding(self.windows.each(|it| it.pads[0]))
            .ceil_mode(self.ceil);
        self.windows.0.iter().all(suits).then_some(options)
    }

    fn average(&self, x: &Tensor, options: &PoolOptions) -> Result<Tensor> {
        self.windows.pick(
            self.node,
            [Tensor::avg_pool1d, Tensor::avg_pool2d, Tensor::avg_pool3d],
        )?(x, options)
    }

    /// Each window's sum, over its number of taps.
    fn sum_per_tap(&self, x: &Tensor) -> Result<Tensor> {
        self.average(&self.windows.framed(x, self.ceil, 0)?, &self.unpadded())
    }
}

/// The dims of one channel of one image.
fn plane(x: &Tensor) -> Dims {
    let mut dims = x.dims();
    dims[..2].fill(1.into());
    dims
}

pub(super) fn average_pool(node: &Node, x: &Tensor) -> Result<Tensor> {
    let (mut pool, counts_padding) = (
        Pool::new(node, x)?,
        node.attribute_or("count_include_pad", false)?,
    );
    if let Some(options) = pool.padded() {
        return pool.average(x, &options.count_include_pad(counts_padding));
    }
    in_floats(x, |x| {
        let (sums, mut counted) = (pool.sum_per_tap(x)?, filled(x, &plane(x), 1)?);
        if counts_padding {
            let pads = pool
                .windows
                .0
                .iter_mut()
                .map(|window| std::mem::take(&mut window.pads));
            counted = with_margins(&counted, pads, 1)?;
        }
        // With the padding taken as input, one more window may start in it.
        let shares = pool.sum_per_tap(&counted)?;
        let shares =
            (2..x.rank()).try_fold(shares, |it, axis| it.narrow(axis, 0, sums.size(axis)?))?;
        sums.div(shares)
    })
}

/// The Lp norm of whatever `sum` adds up.
fn lp(node: &Node, sum: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let p = node.attribute_or("p", 2f64)?;
    in_floats(&node.tensor(0)?, |x| sum(&x.abs()?.pow(p)?)?.pow(p.recip()))
}

fn lp_pool(node: &Node) -> Result<Tensor> {
    lp(node, |x| {
        let pool = Pool::new(node, x)?;
        let taps: f64 = pool
            .windows
            .0
            .iter()
            .map(|window| window.size as f64)
            .product();
        pool.sum_per_tap(x)?.mul(taps)
    })
}

fn max_pool(node: &Node) -> Result<Vec<Tensor>> {
    let x = node.tensor(0)?;
    let (pool, lowest) = (Pool::new(node, &x)?, ReduceOp::Max.identity(x.dtype()));
    let max = pool.windows.pick(
        node,
        [Tensor::max_pool1d, Tensor::max_pool2d, Tensor::max_pool3d],
    )?;
    let y = match pool.padded() {
        Some(options) => max(&x, &options)?,
        None => max(
            &pool.windows.framed(&x, pool.ceil, lowest)?,
            &pool.unpadded(),
        )?,
    };
    if !node.wants(1) {
        return Ok(vec![y]);
    }

    // The first place in each window that holds its maximum. The padding is after every place.
    let (plane, taps) = (plane(&x), Vec::from_iter(x.rank()..2 * x.rank() - 2));
    let places = positions(node, &product(&plane), 0)?;
    let (area, values) = (
        places.numel() as i64,
        pool.windows.unfolded(&x, pool.ceil, lowest)?,
    );
    let candidates =
        pool.windows
            .unfolded(&places.reshape_symbolic(&plane)?, pool.ceil, area - 1)?;
    let is_max = values
        .eq(values.max_keepdim(&taps)?)?
        .logical_or(values.isnan()?)?;
    let mut found = is_max.where_cond(candidates, area - 1)?.min(&taps)?;
    if node.attribute_or("storage_order", false)? {
        let reversed = places.reshape_symbolic(&Dims::from_iter(plane.into_iter().rev()))?;
        let column_major = reversed.permute(Vec::from_iter((0..x.rank()).rev()))?;
        found = column_major.flatten(0, -1)?.index_select(0, &found)?;
    }
    let mut planes = x.dims();
    planes[2..].fill(1.into());
    let starts = positions(node, &product(&planes), 0)?
        .reshape_symbolic(&planes)?
        .mul(area)?;
    Ok(vec![y, found.add(starts)?])
}

fn max_unpool(node: &Node) -> Result<Tensor> {
    let (x, indices) = (node.tensor(0)?, node.tensor(1)?);
    expect_dims(&indices, &x.dims())?;
    let mut dims = x.dims();
    for (axis, window) in (2usize..).zip(Windows::new(node, &x, node.attribute("kernel_shape")?)?.0)
    {
        let size = window.reach(x.size(axis)? as i64) - window.pads[0] - window.pads[1];
        dims[axis] = sizes::dim(&size.into())?;
    }
    if node.has_input(2) {
        dims = node.dims(2)?;
    }
    let zeros = filled(&x, &[product(&dims)], 0)?;
    zeros
        .scatter(0, &indices.flatten(0, -1)?, &x.flatten(0, -1)?)?
        .reshape_symbolic(&dims)
}
