//! Counting n-grams of integers, which the host does with a hash table.

use super::common::{choice, wrong_shape};
use crate::node::Node;
use crate::op::{Op, one};
use rustc_hash::FxHashMap;
use tensorport_runtime::{DType, Result, Tensor};

pub(super) const OPS: &[Op] = &[one("TfIdfVectorizer", tf_idf)];

/// Each n-gram's number. `starts[n - 1]` is where those of `n` items begin in `pool`.
fn numbered<'a>(pool: &'a [i64], starts: &[usize]) -> Option<FxHashMap<&'a [i64], usize>> {
    let mut grams = Vec::new();
    for (n, &start) in (1..).zip(starts) {
        grams.extend(
            pool.get(start..starts.get(n).copied().unwrap_or(pool.len()))?
                .chunks_exact(n),
        );
    }
    Some(grams.into_iter().zip(0..).collect())
}

fn tf_idf(node: &Node) -> Result<Tensor> {
    let x = node.tensor(0)?.to_dtype(DType::I64)?;
    let (items, shape) = (x.to_vec::<i64>()?, x.shape());
    let (batch @ ([] | [_]), [length]) = shape.split_at(shape.len().saturating_sub(1)) else {
        return Err(wrong_shape(&x, "it must have one axis or two"));
    };
    let (pool, starts) = (
        node.attribute::<Vec<i64>>("pool_int64s")?,
        node.attribute::<Vec<usize>>("ngram_counts")?,
    );
    let columns = node.attribute::<Vec<usize>>("ngram_indexes")?;
    let grams =
        numbered(&pool, &starts).filter(|grams| grams.values().all(|&it| it < columns.len()));
    let grams = grams
        .ok_or_else(|| node.invalid("`ngram_counts` and `ngram_indexes` do not fit the pool"))?;
    let weights = node.attribute_or("weights", Vec::<f32>::new())?;
    node.attribute::<&str>("mode")?;
    let [counts, weighs] = choice(
        node,
        "mode",
        &[
            ("TF", [true, false]),
            ("IDF", [false, true]),
            ("TFIDF", [true, true]),
        ],
    )?;
    let sizes = node.attribute::<usize>("min_gram_length")?.max(1)
        ..=starts.len().min(node.attribute("max_gram_length")?);
    let most_skips = node.attribute::<usize>("max_skip_count")?.min(*length);

    let width = columns
        .iter()
        .max()
        .map_or(0, |last| last.saturating_add(1));
    let shape = [batch, &[width]].concat();
    let mut result = Tensor::zeros(&shape, DType::F32, node.device())?.to_vec::<f32>()?;
    for (items, row) in items
        .chunks(*length.max(&1))
        .zip(result.chunks_mut(width.max(1)))
    {
        for n in sizes.clone() {
            for step in 1..=if n == 1 { 1 } else { most_skips + 1 } {
                for span in items.windows((n - 1) * step + 1) {
                    let Some(&gram) =
                        grams.get(&Vec::from_iter(span.iter().copied().step_by(step))[..])
                    else {
                        continue;
                    };
                    let weight = weights
                        .get(columns[gram])
                        .filter(|_| weighs)
                        .unwrap_or(&1.0);
                    row[columns[gram]] = if counts {
                        row[columns[gram]] + weight
                    } else {
                        *weight
                    };
                }
            }
        }
    }
    Tensor::from_slice(&result, shape, node.device())
}
