//! The mean of a table's rows, one for each token.

use tensorport_runtime::{self as runtime, DType, Tensor};

/// How many of the table's rows are gathered at a time, since a text may have any length.
const CHUNK: usize = 4096;

/// A table of `[vocabulary, width]`, in the dtype that it was saved in.
#[derive(Clone)]
pub(super) struct EmbeddingBag(pub(super) Tensor);

impl EmbeddingBag {
    /// Each text's mean, `[texts, width]`. It is zero for a text with no tokens.
    pub(super) fn means(&self, rows: &[&[u32]]) -> runtime::Result<Tensor> {
        let (table, device) = (&self.0, self.0.device());
        let indices = |values: Vec<i32>| Tensor::from_slice(&values, [values.len()], device);
        let mut tokens = (0..)
            .zip(rows)
            .flat_map(|(text, ids)| ids.iter().map(move |&id| (text, id as i32)))
            .peekable();
        let mut sums = Tensor::zeros([rows.len(), table.size(1)?], DType::F32, device)?;
        while tokens.peek().is_some() {
            let (texts, ids) = tokens.by_ref().take(CHUNK).unzip();
            let gathered = table
                .index_select(0, &indices(ids)?)?
                .to_dtype(DType::F32)?;
            sums = sums.index_add(0, &indices(texts)?, &gathered)?;
        }
        let counts = Vec::from_iter(rows.iter().map(|ids| ids.len().max(1) as f32));
        sums.div(Tensor::from_slice(&counts, [rows.len(), 1], device)?)
    }
}
