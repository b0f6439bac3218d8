//! The built-in ops. Each family has a file, whose `OPS` has a line for each op.

mod activation;
pub(crate) mod attention;
mod common;
mod control;
mod conv;
mod deform;
mod elementwise;
pub(crate) mod host;
mod index;
mod linalg;
mod linear_attention;
mod loss;
mod microsoft;
mod ml;
mod ngram;
mod norm;
mod pack;
mod pad;
mod pool;
mod quantized;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod roi;
mod select;
mod sequence;
mod shape;
mod signal;
mod slice;
mod trees;
pub(crate) mod view;
mod window;

use crate::{op::Op, qdq};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::sync::LazyLock;

/// Each family, with its domain. ONNX's own is empty.
const FAMILIES: &[(&str, &[Op])] = &[
    ("", activation::OPS),
    ("", attention::OPS),
    ("", control::OPS),
    ("", conv::OPS),
    ("", deform::OPS),
    ("", elementwise::OPS),
    ("", index::OPS),
    ("", linalg::OPS),
    ("", linear_attention::OPS),
    ("", loss::OPS),
    ("", &[microsoft::SIMPLIFIED_LAYER_NORM]),
    ("", ngram::OPS),
    ("", norm::OPS),
    ("", pack::OPS),
    ("", pad::OPS),
    ("", pool::OPS),
    ("", quantized::OPS),
    ("", random::OPS),
    ("", recurrent::OPS),
    ("", reduce::OPS),
    ("", resize::OPS),
    ("", roi::OPS),
    ("", select::OPS),
    ("", sequence::OPS),
    ("", shape::OPS),
    ("", signal::OPS),
    ("", slice::OPS),
    ("", view::OPS),
    ("ai.onnx.ml", ml::OPS),
    ("ai.onnx.ml", trees::OPS),
    ("ai.onnx.preview", control::PREVIEW_OPS),
    ("com.microsoft", microsoft::OPS),
    ("com.microsoft", quantized::MICROSOFT_OPS),
    (qdq::DOMAIN, quantized::QDQ_OPS),
];

fn all() -> impl Iterator<Item = (&'static str, &'static Op)> {
    (FAMILIES.iter()).flat_map(|&(domain, ops)| ops.iter().map(move |op| (domain, op)))
}

pub(crate) fn find(domain: &str, name: &str, opset: i64) -> Option<&'static Op> {
    static BY_NAME: LazyLock<FxHashMap<&str, Vec<(&str, &Op)>>> = LazyLock::new(|| {
        let mut table = FxHashMap::<_, Vec<_>>::default();
        all().for_each(|(domain, op)| table.entry(op.name).or_default().push((domain, op)));
        table
    });
    let lines = BY_NAME.get(name)?.iter();
    let serving = lines.filter(|line| line.0 == domain && line.1.since <= opset);
    serving.map(|line| line.1).max_by_key(|op| op.since)
}

/// The domain and the name of each built-in op, in order. ONNX's own domain is `ai.onnx`.
pub fn supported_ops() -> impl Iterator<Item = (&'static str, &'static str)> {
    let named = |domain: &'static str| if domain.is_empty() { "ai.onnx" } else { domain };
    let in_files = all().filter(|line| line.0 != qdq::DOMAIN);
    BTreeSet::from_iter(in_files.map(|(domain, op)| (named(domain), op.name))).into_iter()
}
