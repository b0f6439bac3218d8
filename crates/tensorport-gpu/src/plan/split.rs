//! Cuts work into parts whose operands each fit in one binding.

use super::builder::{MOST_PASSES, Plan, TOO_MANY_PASSES};
use super::{Planned, Slot, View, decline};
use std::ops::Range;

/// Fewer elements than this keep a shader's indices in 31 bits, with room for its idle threads.
const MOST_ELEMENTS: usize = 1 << 30;

impl Plan<'_> {
    /// Whether one pass can bind all of `view`, and count its elements.
    pub fn fits(&self, view: &View) -> bool {
        let extent = view.extent(self.target.binding_alignment);
        let bound = extent.end - extent.start <= self.target.max_binding_bytes;
        (bound || view.slot == Slot::Positions)
            && (self.target.has_int64() || view.layout.numel() <= MOST_ELEMENTS)
    }

    /// Cuts `views`, whose sizes agree on `axes`, along those axes until each fits or can be cut
    /// no more. Along any one axis the parts come in order.
    pub fn split(&self, views: Vec<View>, axes: Range<usize>) -> Planned<Vec<Vec<View>>> {
        bisect(views, axes, &|view| self.fits(view))
    }

    /// Cuts `views` along `axes` until those alone take half a binding at most. After that,
    /// [`split`](Self::split) can make them fit by cutting only the other axes, and not too finely.
    pub fn split_long(&self, views: Vec<View>, axes: Range<usize>) -> Planned<Vec<Vec<View>>> {
        bisect(views, axes.clone(), &|view| {
            let reach: usize = axes.clone().map(|axis| view.reach(axis)).sum();
            let count: usize = view.shape()[axes.clone()].iter().product();
            let bound = view.dtype.bytes_for(reach) as u64 <= self.target.max_binding_bytes / 2;
            (bound || view.slot == Slot::Positions)
                && (self.target.has_int64() || count <= MOST_ELEMENTS / 2)
        })
    }
}

fn bisect(
    views: Vec<View>,
    axes: Range<usize>,
    fits: &dyn Fn(&View) -> bool,
) -> Planned<Vec<Vec<View>>> {
    if views.iter().all(fits) {
        return Ok(vec![views]);
    }
    let (mut parts, mut pending) = (Vec::new(), vec![views]);
    while let Some(views) = pending.pop() {
        if parts.len() == MOST_PASSES {
            return decline(TOO_MANY_PASSES);
        }
        let longest = views.iter().find(|view| !fits(view)).and_then(|view| {
            let cuttable = axes.clone().filter(|&axis| view.shape()[axis] > 1);
            let axis = cuttable.max_by_key(|&axis| (view.reach(axis), view.shape()[axis]))?;
            Some((axis, view.shape()[axis]))
        });
        let Some((axis, size)) = longest else {
            parts.push(views);
            continue;
        };
        // A round cut keeps both halves aligned for wide accesses.
        let middle = if size > 128 {
            (size / 2).next_multiple_of(64)
        } else {
            size / 2
        };
        for half in [middle..size, 0..middle] {
            let halves = views.iter().map(|view| view.slice(axis, half.clone()));
            pending.push(halves.collect::<Planned<_>>()?);
        }
    }
    Ok(parts)
}
