//! A whole model, read and checked.

use super::graph::{Graph, Node};
use super::proto::ModelProto;
use super::resolve::resolve;
use super::source::{Checked, ModelBytes};
use crate::error::{Error, Result, UnsupportedOp};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// The newest version of ONNX's own ops that is known. A later one may change any op's meaning.
pub const NEWEST_OPSET: i64 = 29;

/// The ops that meant something else before an opset. Only the later meaning is supported.
const REDEFINED: [(i64, &str); 3] = [
    (2, "GlobalLpPool LpPool Pad Split"),
    (6, "Cast Concat Reshape Selu Tile"),
    (
        7,
        "Add And BatchNormalization Div Dropout Equal GRU Greater LSTM Less Mul Or PRelu Pow RNN \
         Sub Upsample Xor",
    ),
];

/// What a model's file holds. Large tensors are still in their files.
#[derive(Clone, Debug)]
pub struct Document {
    pub graph: Graph,
    /// The name of each value, by its id.
    pub names: Vec<String>,
    /// The version of each domain, where ONNX's own is `ai.onnx`.
    pub opsets: BTreeMap<String, i64>,
    /// The name and version of the program that wrote it.
    pub producer: String,
    pub metadata: BTreeMap<String, String>,
}

impl Document {
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let document = ModelBytes::open(path).and_then(|source| Self::read(&source));
        document.map_err(|reason| Error::file(path, reason))
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        let document = Self::read(&ModelBytes::from_bytes(bytes));
        document.map_err(|reason| Error::file("the ONNX model".as_ref(), reason))
    }

    fn read(source: &ModelBytes) -> Checked<Self> {
        let model: ModelProto = source.decode("model")?;
        let (graph, names) = resolve(&model, source)?;
        let opsets = model.opset_import.into_iter().map(|import| {
            let domain = Some(import.domain).filter(|domain| !domain.is_empty());
            (domain.unwrap_or_else(|| "ai.onnx".into()), import.version)
        });
        let producer = format!("{} {}", model.producer_name, model.producer_version);
        let metadata = model.metadata_props.into_iter();
        Ok(Self {
            graph,
            names,
            opsets: opsets.collect(),
            producer: producer.trim().into(),
            metadata: metadata.map(|entry| (entry.key, entry.value)).collect(),
        })
    }

    /// Fails with all the ops, at any depth, that `is_supported` denies or whose opset is unknown.
    pub fn expect_supported(&self, is_supported: impl Fn(&Node) -> bool) -> Result<()> {
        let unsupported: BTreeSet<_> = (self.graph.all_nodes())
            .filter(|node| !is_supported(node) || !has_known_opset(node))
            .map(|node| UnsupportedOp {
                domain: node.domain_name().into(),
                op_type: node.op_type.clone(),
                version: node.opset,
            })
            .collect();
        match unsupported.is_empty() {
            true => Ok(()),
            false => Err(Error::UnsupportedOps(unsupported.into_iter().collect())),
        }
    }
}

fn has_known_opset(node: &Node) -> bool {
    let is_outdated = |&(since, ops): &(i64, &str)| {
        node.opset < since && ops.split(' ').any(|op| op == node.op_type)
    };
    !node.domain.is_empty()
        || (1..=NEWEST_OPSET).contains(&node.opset) && !REDEFINED.iter().any(is_outdated)
}
