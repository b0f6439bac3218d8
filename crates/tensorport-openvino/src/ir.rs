//! Writing a model in OpenVINO's IR, version 11: layers and edges in XML, and weights beside it.

use crate::api::Type;
use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::ops::Range;

/// A finished model.
#[derive(Default)]
pub(crate) struct Ir {
    pub(crate) xml: String,
    pub(crate) inputs: Vec<Edge>,
    pub(crate) outputs: Vec<Edge>,
    /// Each with its place among the weights.
    pub(crate) constants: Vec<(Range<usize>, Constant)>,
    pub(crate) weight_bytes: usize,
}

/// An input or an output.
pub(crate) struct Edge {
    pub(crate) element: Type,
    pub(crate) dims: Vec<i64>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Constant {
    Bytes(Vec<u8>),
    /// The subgraph's parameter at this position.
    Parameter(usize),
}

/// A layer's result.
#[derive(Clone)]
pub(crate) struct Port {
    layer: usize,
    pub(crate) element: Type,
    pub(crate) shape: Vec<usize>,
    /// Whether it depends on no input.
    pub(crate) is_constant: bool,
}

/// A model under construction. A layer that is already there is not added again.
#[derive(Default)]
pub(crate) struct Builder {
    /// The floats in which the model will run hold every whole number up to this.
    pub(crate) exact: usize,
    ir: Ir,
    layers: Vec<String>,
    edges: String,
    known: HashMap<(String, String, Vec<usize>), usize>,
    offsets: HashMap<Constant, usize>,
    /// The inputs, and the layers that an output reads.
    edge_layers: HashSet<usize>,
}

impl Type {
    /// Its name in attributes, its name on ports, and its size.
    fn describe(self) -> (&'static str, &'static str, usize) {
        match self {
            Self::Boolean => ("boolean", "BOOL", 1),
            Self::F32 => ("f32", "FP32", 4),
            Self::I32 => ("i32", "I32", 4),
            Self::I64 => ("i64", "I64", 8),
            Self::U8 => ("u8", "U8", 1),
        }
    }

    pub(crate) fn name(self) -> &'static str {
        self.describe().0
    }
}

/// An attribute's value.
pub(crate) fn list(items: impl IntoIterator<Item: Display>) -> String {
    Vec::from_iter(items.into_iter().map(|it| it.to_string())).join(",")
}

/// The set of ops that has the version of `kind` which is meant.
fn opset(kind: &str) -> u8 {
    match kind {
        "Broadcast" => 3,
        "Round" => 5,
        "GatherElements" | "MVN" => 6,
        "Gather" | "Slice" => 8,
        _ => 1,
    }
}

impl Builder {
    /// Adds a layer, whose attributes are `data`, and whose result has this element type and shape.
    pub(crate) fn layer(
        &mut self,
        kind: &str,
        data: &str,
        inputs: &[&Port],
        element: Type,
        shape: &[usize],
    ) -> Port {
        let key = (
            kind.into(),
            data.into(),
            inputs.iter().map(|it| it.layer).collect(),
        );
        let layer = match self.known.get(&key) {
            Some(&layer) => layer,
            None => self.push(kind, data, inputs, Some(element)),
        };
        self.known.insert(key, layer);
        Port {
            layer,
            element,
            shape: shape.into(),
            is_constant: inputs.iter().all(|it| it.is_constant),
        }
    }

    fn push(&mut self, kind: &str, data: &str, inputs: &[&Port], result: Option<Type>) -> usize {
        let (id, mut ports) = (self.layers.len(), String::new());
        for (at, input) in inputs.iter().enumerate() {
            let from = input.layer;
            ports += &format!(r#"<port id="{}"/>"#, at + 1);
            self.edges += &format!(
                "<edge from-layer=\"{from}\" from-port=\"0\" to-layer=\"{id}\" to-port=\"{}\"/>\n",
                at + 1
            );
        }
        let output = result.map_or(String::new(), |it| {
            format!(
                r#"<output><port id="0" precision="{}"/></output>"#,
                it.describe().1
            )
        });
        self.layers.push(format!(
            r#"<layer id="{id}" name="{kind}{id}" type="{kind}" version="opset{}"><data {data}/><input>{ports}</input>{output}</layer>"#,
            opset(kind)
        ));
        id
    }

    pub(crate) fn input(&mut self, element: Type, shape: &[usize]) -> Port {
        let data = format!(
            r#"element_type="{}" shape="{}""#,
            element.name(),
            list(shape)
        );
        let layer = self.push("Parameter", &data, &[], Some(element));
        let port = Port {
            layer,
            element,
            shape: shape.into(),
            is_constant: false,
        };
        self.edge_layers.insert(layer);
        self.ir.inputs.push(port.edge());
        port
    }

    pub(crate) fn output(&mut self, port: &Port) {
        // OpenVINO would make one tensor of an output and the input or output that it equals.
        let mut own = port.clone();
        if !self.edge_layers.insert(port.layer) {
            let sizes = self.numbers(port.shape.iter().copied());
            let data = r#"special_zero="false""#;
            own.layer = self.push("Reshape", data, &[port, &sizes], Some(port.element));
        }
        self.push("Result", "", &[&own], None);
        self.ir.outputs.push(port.edge());
    }

    pub(crate) fn constant(&mut self, value: Constant, element: Type, shape: &[usize]) -> Port {
        let (name, _, width) = element.describe();
        let size = shape
            .iter()
            .fold(width, |size, &it| size.saturating_mul(it));
        let offset = *self.offsets.entry(value).or_insert_with_key(|value| {
            let start = self.ir.weight_bytes;
            let end = start.saturating_add(size);
            self.ir.constants.push((start..end, value.clone()));
            self.ir.weight_bytes = end.saturating_add(63) & !63;
            start
        });
        let data = format!(
            r#"element_type="{name}" shape="{}" offset="{offset}" size="{size}""#,
            list(shape)
        );
        self.layer("Const", &data, &[], element, shape)
    }

    pub(crate) fn floats(&mut self, values: &[f32], shape: &[usize]) -> Port {
        let bytes = Constant::Bytes(bytemuck::cast_slice(values).into());
        self.constant(bytes, Type::F32, shape)
    }

    pub(crate) fn float(&mut self, value: f32) -> Port {
        self.floats(&[value], &[])
    }

    /// Sizes, axes or positions, as an operand.
    pub(crate) fn numbers(&mut self, values: impl IntoIterator<Item: TryInto<i64>>) -> Port {
        let values = Vec::from_iter(
            values
                .into_iter()
                .map(|it| it.try_into().unwrap_or(i64::MAX)),
        );
        let bytes = Constant::Bytes(bytemuck::cast_slice(&values).into());
        self.constant(bytes, Type::I64, &[values.len()])
    }

    pub(crate) fn finish(self) -> Ir {
        let xml = format!(
            "<net name=\"subgraph\" version=\"11\">\n<layers>\n{}\n</layers>\n<edges>\n{}</edges>\n</net>\n",
            self.layers.join("\n"),
            self.edges
        );
        Ir { xml, ..self.ir }
    }
}

impl Port {
    fn edge(&self) -> Edge {
        Edge {
            element: self.element,
            dims: self.shape.iter().map(|&it| it as i64).collect(),
        }
    }
}
