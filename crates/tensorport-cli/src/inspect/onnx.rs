//! What an ONNX file holds, and whether it loads here.

use super::contents::{Contents, Entry, Fact, Interface, Op};
use super::verdict::Verdict;
use crate::options::DeviceOption;
use anyhow::Result;
use std::collections::BTreeMap;
use std::path::Path;
use tensorport::onnx::file::{Document, Port, Size, Type};
use tensorport::onnx::{Error, Options};

pub fn inspect(path: &Path, device: &DeviceOption) -> Result<(Contents, Verdict)> {
    let document = Document::open(path)?;
    let graphs = document.graph.with_subgraphs();
    let initializers = graphs.iter().flat_map(|graph| &graph.initializers);
    let tensors = initializers.map(|(_, tensor)| Entry {
        name: tensor.name().into(),
        type_name: tensor.element().to_string(),
        shape: tensor.shape().into(),
        bytes: tensor.byte_len(),
    });
    let producer = [("producer".into(), document.producer.clone())];
    let metadata = producer.into_iter().chain(document.metadata.clone());
    let contents = Contents {
        format: "onnx",
        version: None,
        files: vec![path.display().to_string()],
        metadata: metadata.map(|(key, text)| (key, text.into())).collect(),
        tensors: tensors.collect(),
        onnx: Some(Interface {
            opsets: document.opsets.clone(),
            inputs: document.graph.inputs.iter().map(Fact::of).collect(),
            outputs: document.graph.outputs.iter().map(Fact::of).collect(),
            ops: ops(&document),
        }),
    };
    let load = || anyhow::Ok(Options::new().load(document, &device.open()?)?);
    let verdict = match load() {
        Ok(model) => Verdict {
            runs: true,
            commands: vec!["run"],
            device: Some(model.device().to_string()),
            ..Verdict::default()
        },
        Err(error) => Verdict::refusal(&format!("{error:#}")),
    };
    Ok((contents, verdict))
}

fn ops(document: &Document) -> Vec<Op> {
    let options = Options::new();
    let unsupported = match document.expect_supported(|node| options.supports(node)) {
        Err(Error::UnsupportedOps(ops)) => ops,
        _ => Vec::new(),
    };
    let mut counts = BTreeMap::<_, usize>::new();
    for node in document.graph.all_nodes() {
        let key = (node.domain_name(), &*node.op_type, node.opset);
        *counts.entry(key).or_default() += 1;
    }
    let op = |(key @ (domain, name, version), count): ((&str, &str, i64), usize)| Op {
        domain: domain.into(),
        name: name.into(),
        version,
        count,
        supported: (unsupported
            .binary_search_by_key(&key, |it| (&it.domain, &it.op_type, it.version)))
        .is_err(),
    };
    counts.into_iter().map(op).collect()
}

impl Fact {
    fn of(port: &Port) -> Self {
        let size = |size: &Size| match size {
            Size::Fixed(size) => (*size).into(),
            Size::Named(name) => name.clone().into(),
            Size::Unknown => serde_json::Value::Null,
        };
        Self {
            name: port.name.clone(),
            type_name: port.ty.to_string(),
            dtype: port.ty.element().map(|element| element.to_string()),
            shape: match &port.ty {
                Type::Tensor { dims, .. } => dims.as_ref().map(|it| it.iter().map(size).collect()),
                _ => None,
            },
        }
    }
}
