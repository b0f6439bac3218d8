//! The ops of `ai.onnx.ml` that prepare numeric features.

use super::common::choice;
use crate::node::Node;
use crate::op::{Op, one};
use tensorport_runtime::{DType, Result, Tensor};

pub(super) const OPS: &[Op] = &[
    one("ArrayFeatureExtractor", array_feature_extractor),
    one("Binarizer", binarizer),
    one("Normalizer", normalizer),
    one("Scaler", scaler),
];

fn array_feature_extractor(node: &Node) -> Result<Tensor> {
    let features = node
        .tensor(0)?
        .index_select(-1, &node.tensor(1)?.flatten(0, -1)?)?;
    if features.rank() == 1 {
        features.unsqueeze(0)
    } else {
        Ok(features)
    }
}

fn binarizer(node: &Node) -> Result<Tensor> {
    let (x, threshold) = (node.tensor(0)?, node.attribute_or("threshold", 0f64)?);
    let threshold = if x.dtype().is_float() {
        threshold
    } else {
        threshold.floor()
    };
    x.gt(threshold)?.to_dtype(x.dtype())
}

fn normalizer(node: &Node) -> Result<Tensor> {
    let norms: [(_, fn(&Tensor) -> _); 3] = [
        ("MAX", |x| x.max_keepdim(-1)),
        ("L1", |x| x.abs()?.sum_keepdim(-1)),
        ("L2", |x| x.norm_keepdim(-1)),
    ];
    let x = node.tensor(0)?.to_dtype(DType::F32)?;
    let divisor = choice(node, "norm", &norms)?(&x)?;
    divisor.eq(0)?.where_cond(&x, x.div(&divisor)?)
}

fn scaler(node: &Node) -> Result<Tensor> {
    let vector = |name| {
        let values = node.attribute::<Vec<f32>>(name)?;
        Tensor::from_slice(&values, [values.len()], node.device())
    };
    node.tensor(0)?
        .to_dtype(DType::F32)?
        .sub(vector("offset")?)?
        .mul(vector("scale")?)
}
