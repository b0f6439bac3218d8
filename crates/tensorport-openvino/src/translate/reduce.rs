//! Reductions and pooling.

use super::{Claimed, Value, require};
use crate::api::Type;
use crate::ir::{Builder, Port, list};
use tensorport_core::op::{PoolOp, ReduceOp, Window};

impl Builder {
    /// A reduction over these axes, which keeps them.
    pub(super) fn reduce_axes(
        &mut self,
        kind: &str,
        x: &Port,
        axes: std::ops::Range<usize>,
    ) -> Port {
        let mut shape = x.shape.clone();
        shape[axes.clone()].fill(1);
        if shape == x.shape {
            return x.clone();
        }
        let axes = self.numbers(axes);
        self.layer(kind, r#"keep_dims="true""#, &[x, &axes], x.element, &shape)
    }

    /// Reduces the last axes of `x`, which broadcasts to `from`.
    pub(super) fn reduce(
        &mut self,
        op: ReduceOp,
        x: &Port,
        from: &[usize],
        to: &[usize],
    ) -> Claimed {
        let (x, axes) = (self.broadcast(x, from), to.len()..from.len());
        let largest = |ir: &mut Self, x: &Port| ir.reduce_axes("ReduceMax", x, axes.clone());
        let reduced = match op {
            ReduceOp::Max if x.element == Type::Boolean => {
                self.reduce_axes("ReduceLogicalOr", &x, axes.clone())
            }
            _ if x.element == Type::Boolean => {
                self.reduce_axes("ReduceLogicalAnd", &x, axes.clone())
            }
            ReduceOp::Sum => self.sum(&x, to.len()),
            ReduceOp::Product => self.reduce_axes("ReduceProd", &x, axes.clone()),
            ReduceOp::Max => self.maximum(&x, largest),
            ReduceOp::Min => {
                let negated = self.with("Multiply", &x, -1.0);
                let negated = self.maximum(&negated, largest);
                self.with("Multiply", &negated, -1.0)
            }
        };
        Ok(self.reshape(&reduced, to))
    }

    /// Sums the axes from `first` on. OpenVINO adds in turn, so a long sum is made of short ones.
    fn sum(&mut self, x: &Port, first: usize) -> Port {
        const LONGEST: usize = 128;
        const RUN: usize = 32;
        let (rows, count): (usize, usize) = (
            x.shape[..first].iter().product(),
            x.shape[first..].iter().product(),
        );
        if count <= LONGEST {
            return self.reduce_axes("ReduceSum", x, first..x.shape.len());
        }
        let (runs, mut pieces) = (count.div_ceil(RUN), vec![self.reshape(x, &[rows, count])]);
        if runs * RUN > count {
            let zero = self.float(0.0);
            pieces.push(self.broadcast(&zero, &[rows, runs * RUN - count]));
        }
        let padded = self.concat(&pieces, 1);
        let padded = self.reshape(&padded, &[rows, runs, RUN]);
        let sums = self.reduce_axes("ReduceSum", &padded, 2..3);
        self.sum(&sums, 1)
    }

    /// OpenVINO's `largest` may drop a NaN, and gives the lowest finite number for -∞. The largest
    /// of a code for each element says when it has.
    fn maximum(&mut self, x: &Port, largest: impl Fn(&mut Self, &Port) -> Port) -> Port {
        let (is_nan, is_lowest) = (self.is_nan(x), self.with("Equal", x, f32::NEG_INFINITY));
        let (two, others) = (self.float(2.0), self.choose(&is_lowest, 0.0, 1.0));
        let codes = self.select(&is_nan, &two, &others);
        let (found, code) = (largest(self, x), largest(self, &codes));
        let (is_right, has_nan) = (
            self.with("Equal", &code, 1.0),
            self.with("Equal", &code, 2.0),
        );
        let special = self.choose(&has_nan, f32::NAN, f32::NEG_INFINITY);
        self.select(&is_right, &found, &special)
    }

    pub(super) fn pool(
        &mut self,
        op: PoolOp,
        x: &Value,
        windows: &[Window],
        shape: &[usize],
    ) -> Claimed {
        require(
            windows.iter().all(|it| it.dilation == 1),
            "its windows are dilated",
        )?;
        // The padding after each axis, as far as the last window reaches.
        let reach = |(axis, it): (usize, &Window)| {
            ((shape[axis] - 1) * it.stride + it.size).saturating_sub(x.shape[axis] + it.padding)
        };
        let ends = Vec::from_iter((2..).zip(windows).map(reach));
        let data = format!(
            r#"kernel="{}" strides="{}" pads_begin="{}" pads_end="{}" rounding_type="floor" auto_pad="explicit""#,
            list(windows.iter().map(|it| it.size)),
            list(windows.iter().map(|it| it.stride)),
            list(windows.iter().map(|it| it.padding)),
            list(&ends),
        );
        let x = self.whole(x);
        match op {
            PoolOp::Max => Ok(self.maximum(&x, |ir, x| {
                ir.layer("MaxPool", &data, &[x], x.element, shape)
            })),
            PoolOp::Average { count_include_pad } => {
                let is_inside = windows.iter().zip(ends).all(|(it, end)| end <= it.padding);
                require(
                    is_inside || !count_include_pad,
                    "a window reaches beyond the padding",
                )?;
                let data = format!(r#"{data} exclude-pad="{}""#, !count_include_pad);
                Ok(self.layer("AvgPool", &data, &[&x], x.element, shape))
            }
        }
    }
}
