//! The operands of attention, as the host sees them.

use crate::operand::vec_size_or_one;
use crate::plan::{Planned, View};
use tensorport_core::Layout;

/// What decides which keys a query sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Masking {
    pub mask: Option<Mask>,
    pub causal: bool,
    pub lengths: bool,
    pub window: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Mask {
    /// One row serves every query.
    KeyPadding,
    PerQuery,
}

impl Mask {
    fn of(view: &View) -> Self {
        if view.shape()[2] == 1 || view.strides()[2] == 0 {
            Self::KeyPadding
        } else {
            Self::PerQuery
        }
    }
}

impl Masking {
    pub fn has_key_padding(self) -> bool {
        self.mask == Some(Mask::KeyPadding)
    }
}

/// The output's axes are ordered as the query's.
#[derive(Clone)]
pub(super) struct Operands {
    pub query: View,
    pub key: View,
    pub value: View,
    /// Those of i8 keys and values.
    pub scales: Option<[View; 2]>,
    pub mask: Option<View>,
    pub lengths: Option<View>,
    pub output: View,
    pub causal: bool,
    pub window: Option<usize>,
    pub softcap: bool,
}

impl Operands {
    /// The heads of all batch entries.
    pub fn heads(&self) -> usize {
        self.query.shape()[..2].iter().product()
    }

    pub fn queries(&self) -> usize {
        self.query.shape()[2]
    }

    pub fn keys(&self) -> usize {
        self.key.shape()[2]
    }

    /// The most keys that the queries of a head see between them.
    pub fn keys_seen(&self) -> usize {
        let earlier = if self.causal { self.queries() - 1 } else { 0 };
        let window = self.window.unwrap_or(usize::MAX);
        self.keys().min(window.saturating_add(earlier))
    }

    pub fn head_dim(&self) -> usize {
        self.query.shape()[3]
    }

    pub fn value_dim(&self) -> usize {
        self.value.shape()[3]
    }

    /// The larger of the two.
    pub fn widest_dim(&self) -> usize {
        self.head_dim().max(self.value_dim())
    }

    /// The sizes whose product counts the multiply-adds.
    pub fn work(&self) -> [usize; 4] {
        let dims = self.head_dim() + self.value_dim();
        [self.heads(), self.queries(), self.keys_seen(), dims]
    }

    pub fn masking(&self) -> Masking {
        Masking {
            mask: self.mask.as_ref().map(Mask::of),
            causal: self.causal,
            lengths: self.lengths.is_some(),
            window: self.window.is_some(),
        }
    }

    /// The elements of a key in up to 16 bytes, if query, key and value have such vectors and each
    /// has one scale. If not, 1.
    pub fn vec_size(&self) -> usize {
        let wanted = (16 / self.key.width()).min(8);
        let dims = [self.head_dim(), self.value_dim()];
        let mut scales = self.scales.iter().flatten().zip(dims);
        match scales.all(|(scales, dim)| (dim / scales.shape()[3]).is_multiple_of(wanted)) {
            true => vec_size_or_one([&self.query, &self.key, &self.value], wanted),
            false => 1,
        }
    }

    /// The same attention in which, if each head has one query, the heads of a GQA group are the
    /// queries of one head. A kernel then reads each key once for all of them.
    pub fn with_heads_as_queries(self) -> Planned<Self> {
        if self.queries() > 1 || self.causal && self.lengths.is_none() {
            return Ok(self);
        }
        let key_heads = self.key.shape()[1];
        let regrouped = |view: &View| -> Planned<View> {
            let (shape, strides) = (view.shape(), view.strides());
            let group = shape[1] / key_heads;
            Ok(view.with_layout(Layout::new(
                &[shape[0], key_heads, group, shape[3]],
                &[
                    strides[0],
                    strides[1] * group as isize,
                    strides[1],
                    strides[3],
                ],
                view.layout.offset(),
            )?))
        };
        Ok(Self {
            query: regrouped(&self.query)?,
            mask: self.mask.as_ref().map(regrouped).transpose()?,
            output: regrouped(&self.output)?,
            // The last position sees every valid key.
            causal: false,
            ..self
        })
    }
}
