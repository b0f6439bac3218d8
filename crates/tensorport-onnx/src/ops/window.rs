//! The sliding windows that convolutions and pools describe in their attributes.

use super::common::{choice, filled, wrong_shape};
use super::pad::padded;
use crate::node::Node;
use crate::value::sizes::congruent;
use tensorport_runtime::{Result, Scalar, SymInt, Tensor};

/// Sums and products of a few numbers up to this fit in an i64.
const LARGEST: i64 = i32::MAX as i64;

/// The window of one spatial axis.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub size: i64,
    pub stride: i64,
    pub dilation: i64,
    /// The padding before and after the axis.
    pub pads: [i64; 2],
}

impl Window {
    /// How many positions it covers, from its first tap to its last.
    pub fn extent(&self) -> i64 {
        (self.size - 1) * self.dilation + 1
    }

    /// How many positions `count` windows cover.
    pub fn reach(&self, count: i64) -> i64 {
        (count - 1)
            .saturating_mul(self.stride)
            .saturating_add(self.extent())
    }

    /// How many fit on an axis of `x` that has `size`. With `ceil`, a last one may hang over, if it starts before the input ends.
    fn count(&self, x: &Tensor, size: i64, ceil: bool) -> Result<i64> {
        let room = size.saturating_add(self.pads[0] + self.pads[1]) - self.extent();
        let last = room
            .saturating_add(if ceil { self.stride - 1 } else { 0 })
            .div_euclid(self.stride);
        match last + i64::from(!ceil || last * self.stride - self.pads[0] < size) {
            count @ 1.. => Ok(count),
            _ => Err(wrong_shape(x, "the window is wider than the padded input")),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum AutoPad {
    NotSet,
    Valid,
    SameUpper,
    SameLower,
}

impl AutoPad {
    pub fn of(node: &Node) -> Result<Self> {
        use AutoPad::*;
        let modes = [
            ("NOTSET", NotSet),
            ("", NotSet),
            ("VALID", Valid),
            ("SAME_UPPER", SameUpper),
            ("SAME_LOWER", SameLower),
        ];
        choice(node, "auto_pad", &modes)
    }

    pub fn is_same(self) -> bool {
        matches!(self, Self::SameUpper | Self::SameLower)
    }

    /// Shares `total` between the two ends. Only `SAME_UPPER` puts an odd one after the axis.
    pub fn split(self, total: i64) -> [i64; 2] {
        let half = total / 2;
        if self == Self::SameUpper {
            [half, total - half]
        } else {
            [total - half, half]
        }
    }
}

/// An attribute with `count` numbers of at least `least`, which is also its default.
pub(super) fn list(node: &Node, name: &str, count: usize, least: i64) -> Result<Vec<i64>> {
    let given = node
        .optional_attribute::<Vec<i64>>(name)?
        .filter(|all| !all.is_empty());
    checked(
        node,
        name,
        given.unwrap_or(vec![least; count]),
        count,
        least,
    )
}

pub(super) fn checked(
    node: &Node,
    name: &str,
    values: Vec<i64>,
    count: usize,
    least: i64,
) -> Result<Vec<i64>> {
    match values.len() == count && values.iter().all(|it| (least..=LARGEST).contains(it)) {
        true => Ok(values),
        false => Err(node.invalid(format!(
            "`{name}` must be {count} numbers from {least} to {LARGEST}, not {values:?}"
        ))),
    }
}

/// A window for each spatial axis.
pub(super) struct Windows(pub Vec<Window>);

impl Windows {
    /// Windows of `sizes` over `x`, with the node's strides, dilations and padding.
    pub fn new(node: &Node, x: &Tensor, sizes: Vec<i64>) -> Result<Self> {
        let (mut windows, auto_pad) = (Self::explicit(node, x, sizes)?, AutoPad::of(node)?);
        for (axis, window) in (2usize..)
            .zip(&mut windows.0)
            .filter(|_| auto_pad.is_same())
        {
            let size = congruent(&x.dim(axis)?, window.stride)?;
            let overhang = (size - 1).rem_euclid(window.stride);
            window.pads = auto_pad.split((window.extent() - 1 - overhang).max(0));
        }
        Ok(windows)
    }

    /// The same, with no padding if it is automatic.
    pub fn explicit(node: &Node, x: &Tensor, sizes: Vec<i64>) -> Result<Self> {
        let axes = x.rank().saturating_sub(2);
        if axes == 0 {
            return Err(wrong_shape(
                x,
                "it needs a batch axis, a channel axis and at least one more",
            ));
        }
        let sizes = checked(node, "kernel_shape", sizes, axes, 1)?;
        let (strides, dilations) = (
            list(node, "strides", axes, 1)?,
            list(node, "dilations", axes, 1)?,
        );
        let pads = match AutoPad::of(node)? {
            AutoPad::NotSet => list(node, "pads", 2 * axes, 0)?,
            _ => vec![0; 2 * axes],
        };
        let window = |axis: usize| Window {
            size: sizes[axis],
            stride: strides[axis],
            dilation: dilations[axis],
            pads: [pads[axis], pads[axes + axis]],
        };
        Ok(Self((0..axes).map(window).collect()))
    }

    /// A number for each axis.
    pub fn each(&self, number: impl Fn(&Window) -> i64) -> Vec<i64> {
        self.0.iter().map(number).collect()
    }

    /// The one of three functions that is for this many axes.
    pub fn pick<T>(&self, node: &Node, functions: [T; 3]) -> Result<T> {
        let found = functions.into_iter().nth(self.0.len() - 1);
        found.ok_or_else(|| {
            node.invalid(format!(
                "it has {} spatial axes, and at most 3 are supported",
                self.0.len()
            ))
        })
    }

    /// How many windows there are along each spatial axis of `x`.
    pub fn counts(&self, x: &Tensor, ceil: bool) -> Result<Vec<usize>> {
        let count = |(axis, window): (usize, &Window)| {
            Ok(window.count(x, x.size(axis)? as i64, ceil)? as usize)
        };
        (2..).zip(&self.0).map(count).collect()
    }

    /// `x`, padded with `filler` and cut so that the windows cover exactly all of it.
    pub fn framed(&self, x: &Tensor, ceil: bool, filler: impl Into<Scalar>) -> Result<Tensor> {
        let mut margins = Vec::new();
        for (axis, window) in (2usize..).zip(&self.0) {
            let (size, before) = (congruent(&x.dim(axis)?, window.stride)?, window.pads[0]);
            margins.push([
                before,
                window.reach(window.count(x, size, ceil)?) - before - size,
            ]);
        }
        with_margins(x, margins, filler)
    }

    /// The windows of `x`, as `[n, channels, counts.., taps..]`, with `filler` beyond its edges.
    pub fn unfolded(&self, x: &Tensor, ceil: bool, filler: impl Into<Scalar>) -> Result<Tensor> {
        (2usize..)
            .zip(&self.0)
            .try_fold(self.framed(x, ceil, filler)?, |x, (axis, window)| {
                let spans = x.unfold(axis, window.extent() as usize, window.stride as usize)?;
                spans.slice(-1, .., window.dilation as usize)
            })
    }
}

/// `x`, with `filler` before and after each spatial axis. A negative margin crops.
pub(super) fn with_margins(
    x: &Tensor,
    margins: impl IntoIterator<Item = [i64; 2]>,
    filler: impl Into<Scalar>,
) -> Result<Tensor> {
    let filler = filled(x, &[], filler)?;
    let mut axes = (2..).zip(margins);
    axes.try_fold(x.clone(), |x, (axis, margins)| {
        padded(&x, axis, &margins.map(SymInt::from), &filler)
    })
}
