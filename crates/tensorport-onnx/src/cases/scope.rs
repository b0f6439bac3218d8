//! The cases that are not expected to pass.

use crate::file::{Attribute, Document, ElementType, Node};

/// Why a case may be left out.
pub enum Exclusion {
    /// It may be refused, but may not give a wrong result.
    Unsupported(String),
    /// Its expected values do not follow from its model.
    Unreachable(String),
}

const RANDOM_OPS: [&str; 6] = [
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
];

/// Cases whose expected values are at odds with their models: how their names start, what else
/// they hold, and why.
const DISPUTED: [(&str, &str, &str); 4] = [
    // ONNX's own evaluator fails these: the sum of 1 and a tiny term is 1.
    (
        "test_logsoftmax_small_log_probability",
        "_expanded",
        "digits that its own ops round away",
    ),
    // It expects 1.9e-7 where the exact answer is 0, and allows 1e-7.
    ("test_dft_inverse", "", "NumPy's rounding errors"),
    // Its softmax was rounded to f16 at each step, and is two places from one that is rounded once.
    (
        "test_attention_4d_causal_fp16_expanded",
        "",
        "NumPy's rounding errors",
    ),
    // It counts the taps by which a last window overhangs the padding.
    (
        "test_averagepool_3d_dilations_large_count_include_pad_is_1",
        "ceil_mode_is_True",
        "a divisor that PyTorch and ONNX Runtime do not use",
    ),
];

impl Exclusion {
    pub fn of(name: &str, document: &Document) -> Option<Self> {
        let graph = &document.graph;
        let uses = |test: fn(&Node) -> bool| graph.all_nodes().any(test);
        let disputed = DISPUTED
            .iter()
            .find(|it| name.starts_with(it.0) && name.contains(it.1));
        if let Some(&(.., reason)) = disputed {
            Some(Self::Unreachable(reason.into()))
        } else if uses(|node| node.op_type == "ImageDecoder") {
            Some(Self::Unsupported("image codecs".into()))
        } else if uses(|node| node.domain.ends_with(".training")) {
            Some(Self::Unsupported("training".into()))
        } else if uses(has_training_mode) {
            Some(Self::Unreachable("training".into()))
        } else if uses(|node| RANDOM_OPS.contains(&&*node.op_type)) {
            Some(Self::Unreachable("NumPy's random numbers".into()))
        } else {
            let ports = graph.inputs.iter().chain(&graph.outputs);
            let lacking = (ports.filter_map(|port| port.ty.element()))
                .chain(graph.all_nodes().filter_map(cast_target))
                .find(|element| element.0 != 0 && element.dtype().is_none());
            lacking.map(|element| Self::Unsupported(format!("the type {element}")))
        }
    }
}

fn has_training_mode(node: &Node) -> bool {
    node.op_type == "Dropout" && matches!(node.inputs.get(2), Some(Some(_)))
}

fn cast_target(node: &Node) -> Option<ElementType> {
    match (&*node.op_type, node.attribute("to")?) {
        ("Cast", &Attribute::Int(to)) => Some(ElementType(to.try_into().ok()?)),
        _ => None,
    }
}
