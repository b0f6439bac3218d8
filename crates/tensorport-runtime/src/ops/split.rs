//! Cutting a tensor into a list of views.

use crate::op_error::{invalid_argument, invalid_shape};
use crate::{Axis, Error, Result, Tensor};

/// Each piece takes host memory, but an empty or broadcast axis takes none, however long it is. So
/// more pieces than this need as many stored elements.
const MOST_PIECES: usize = 1 << 20;

#[tensorport_macros::tensor_ops]
impl Tensor {
    /// Pieces of `size` elements along `axis`. The last may be shorter.
    pub fn split(&self, size: usize, axis: impl Axis) -> Result<Vec<Self>> {
        let total = self.size_at(self.axis(axis)?);
        if size == 0 && total > 0 {
            return Err(invalid_argument("pieces cannot have size 0"));
        }
        self.pieces(total.div_ceil(size.max(1)).max(1), |index| {
            self.narrow(axis, index * size, size.min(total - index * size))
        })
    }

    /// Pieces of the given sizes, which must add up to that of `axis`.
    pub fn split_with_sizes(
        &self,
        sizes: impl AsRef<[usize]>,
        axis: impl Axis,
    ) -> Result<Vec<Self>> {
        let (sizes, axis) = (sizes.as_ref(), self.axis(axis)?);
        if sizes.iter().copied().try_fold(0, usize::checked_add) != Some(self.size_at(axis)) {
            let reason = format!("{sizes:?} do not add up to the size of axis {axis}");
            return Err(invalid_shape(self.shape(), reason));
        }
        let mut end = 0;
        let piece = |&size| {
            end += size;
            self.narrow(axis, end - size, size)
        };
        sizes.iter().map(piece).collect()
    }

    /// At most `count` pieces of one size along `axis`. The last may be shorter. An empty axis
    /// gives `count` empty pieces.
    pub fn chunk(&self, count: usize, axis: impl Axis) -> Result<Vec<Self>> {
        if count == 0 {
            return Err(invalid_argument("there cannot be 0 pieces"));
        }
        match self.size_at(self.axis(axis)?) {
            0 => self.pieces(count, |_| Ok(self.clone())),
            total => self.split(total.div_ceil(count), axis),
        }
    }

    /// Each element of `axis`, without that axis.
    pub fn unbind(&self, axis: impl Axis) -> Result<Vec<Self>> {
        let count = self.size_at(self.axis(axis)?);
        self.pieces(count, |index| self.select(axis, index))
    }

    fn pieces(&self, count: usize, piece: impl Fn(usize) -> Result<Self>) -> Result<Vec<Self>> {
        if count > MOST_PIECES.max(self.layout.span().len()) {
            let reason =
                format!("{count} pieces are over {MOST_PIECES}, and more than its stored elements");
            return Err(invalid_shape(self.shape(), reason));
        }
        let (mut pieces, bytes) = (Vec::new(), count.saturating_mul(size_of::<Self>()));
        pieces
            .try_reserve_exact(count)
            .map_err(|_| Error::out_of_memory("the host", bytes))?;
        for index in 0..count {
            pieces.push(piece(index)?);
        }
        Ok(pieces)
    }
}
