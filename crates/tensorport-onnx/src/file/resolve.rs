//! From messages to a [`Graph`]: names become ids, and calls become their functions' nodes.

use super::graph::{Attribute, Graph, Node, Port, ValueId};
use super::order::sorted;
use super::proto::{
    self, AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto,
};
use super::scope::{Arguments, Opsets, Scope, domain, opsets};
use super::source::{Checked, MAX_DEPTH, ModelBytes, too_deep};
use super::tensors::TensorReader;
use super::types::Type;
use prost::Message;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

/// The bytes by which inlining may make a model larger than its file.
const MAX_EXPANSION: usize = 256 << 20;
/// What a node, a value or an attribute counts for, beside the few bytes of its message.
const ITEM_BYTES: usize = 128;

/// The model's graph, and the name of each value.
pub fn resolve(model: &ModelProto, source: &ModelBytes) -> Checked<(Graph, Vec<String>)> {
    let graph = model.graph.as_ref().ok_or(match source.size() {
        0 => "the file is empty",
        _ => "not an ONNX model, or a truncated one: it has no graph",
    })?;
    if model.opset_import.is_empty() {
        return Err("the model imports no opset; the file may be truncated".into());
    }
    let opsets = opsets(&model.opset_import);
    let mut resolver = Resolver {
        functions: (model.functions.iter())
            .map(|f| ((domain(&f.domain), &*f.name, &*f.overload), f))
            .collect(),
        opsets: &opsets,
        tensors: TensorReader::new(source),
        names: Vec::new(),
        budget: MAX_EXPANSION.saturating_add(source.size()),
        depth: 0,
        calls: 0,
    };
    let graph = resolver.graph(graph, Scope::new(&opsets, None))?;
    Ok((graph, resolver.names))
}

struct Resolver<'m> {
    functions: HashMap<(&'m str, &'m str, &'m str), &'m FunctionProto>,
    /// The model's, which serve a function that imports none for a domain.
    opsets: &'m Opsets<'m>,
    tensors: TensorReader<'m>,
    names: Vec<String>,
    budget: usize,
    depth: usize,
    /// How many of the levels are calls.
    calls: usize,
}

impl Resolver<'_> {
    fn graph<'a>(&mut self, proto: &'a GraphProto, mut scope: Scope<'a>) -> Checked<Graph> {
        let parts = proto.input.len() + proto.output.len() + proto.initializer.len();
        self.spend(ITEM_BYTES * (1 + parts))?;
        let first_id = ValueId(self.names.len());
        let mut initializers = Vec::new();
        for tensor in &proto.initializer {
            let id = self.define(&mut scope, &tensor.name)?;
            initializers.push((id, self.tensors.dense(tensor)?));
        }
        for sparse in &proto.sparse_initializer {
            let tensor = self.tensors.sparse(sparse)?;
            let name = sparse.values.as_ref().map_or("", |values| &values.name);
            initializers.push((self.define(&mut scope, name)?, tensor));
        }
        let (overridable, inputs): (Vec<_>, Vec<_>) =
            (proto.input.iter()).partition(|input| scope.values.contains_key(&*input.name));
        for input in &inputs {
            self.define(&mut scope, &input.name)?;
        }
        for name in defined_by(&proto.node) {
            self.define(&mut scope, name)?;
        }
        let mut nodes = Vec::new();
        self.nodes(&proto.node, &scope, &mut nodes)?;
        let outputs = ports(proto.output.iter().collect(), &scope)?;
        let reads = (nodes.iter().flat_map(Node::reads)).chain(outputs.iter().map(|port| port.id));
        // A scope defines all its values before any subgraph is entered.
        let captures: BTreeSet<_> = reads.filter(|&id| id < first_id).collect();
        Ok(Graph {
            inputs: ports(inputs, &scope)?,
            overridable: ports(overridable, &scope)?,
            outputs,
            initializers,
            nodes: sorted(nodes)?,
            captures: captures.into_iter().collect(),
        })
    }

    fn define<'a>(&mut self, scope: &mut Scope<'a>, name: &'a str) -> Checked<ValueId> {
        let id = ValueId(self.names.len());
        self.names.push(name.into());
        scope.define(name, Some(id))?;
        Ok(id)
    }

    fn nodes(&mut self, protos: &[NodeProto], scope: &Scope, into: &mut Vec<Node>) -> Checked<()> {
        for proto in protos {
            let parts = proto.input.len() + proto.output.len() + proto.attribute.len();
            self.spend(ITEM_BYTES * (1 + parts))?;
            let key = (domain(&proto.domain), &*proto.op_type, &*proto.overload);
            match self.functions.get(&key).copied() {
                Some(function) => self.nested(|this| this.call(function, proto, scope, into))?,
                None => into.push(self.node(proto, scope)?),
            }
        }
        Ok(())
    }

    fn node(&mut self, proto: &NodeProto, scope: &Scope) -> Checked<Node> {
        let domain = domain(&proto.domain);
        let opset = match scope.opsets.get(domain).or(self.opsets.get(domain)) {
            Some(&version) => version,
            None if domain.is_empty() => return Err("the model imports no ai.onnx opset".into()),
            // Tools that add a vendor's ops often forget the import.
            None => 1,
        };
        let mut attributes = Vec::new();
        for written in &proto.attribute {
            if let Some((attribute, scope)) = scope.attribute(written) {
                if !written.ref_attr_name.is_empty() {
                    self.spend(attribute.encoded_len())?;
                }
                attributes.push((written.name.clone(), self.attribute(attribute, scope)?));
            }
        }
        let mut names = std::iter::once(&proto.name).chain(&proto.output);
        let name = names.find(|name| !name.is_empty());
        let mut node = Node {
            name: name.cloned().unwrap_or_default(),
            domain: domain.into(),
            op_type: proto.op_type.clone(),
            opset,
            inputs: Vec::new(),
            outputs: scope.values(&proto.output)?,
            attributes,
        };
        node.inputs = (scope.values(&proto.input)).map_err(|reason| format!("{node}: {reason}"))?;
        Ok(node)
    }

    fn attribute(&mut self, proto: &AttributeProto, scope: &Scope) -> Checked<Attribute> {
        let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
        // Old files give no type, so the field that is set says it.
        let is = |kind, is_set| proto.r#type == kind || (proto.r#type == 0 && is_set);
        Ok(if let Some(graph) = &proto.g {
            let graph = self.nested(|this| this.graph(graph, scope.inner()))?;
            Attribute::Graph(Arc::new(graph))
        } else if let Some(tensor) = &proto.t {
            Attribute::Tensor(self.tensors.dense(tensor)?)
        } else if let Some(tensor) = &proto.sparse_tensor {
            Attribute::Tensor(self.tensors.sparse(tensor)?)
        } else if let Some(ty) = &proto.tp {
            Attribute::Type(Type::new(Some(ty)))
        } else if is(proto::FLOAT, proto.f.is_some()) {
            Attribute::Float(proto.f.unwrap_or(0.0))
        } else if is(proto::INT, proto.i.is_some()) {
            Attribute::Int(proto.i.unwrap_or(0))
        } else if is(proto::STRING, proto.s.is_some()) {
            Attribute::String(proto.s.as_ref().map(text).unwrap_or_default())
        } else if is(proto::FLOATS, !proto.floats.is_empty()) {
            Attribute::Floats(proto.floats.clone())
        } else if is(proto::STRINGS, !proto.strings.is_empty()) {
            Attribute::Strings(proto.strings.iter().map(text).collect())
        } else if is(proto::INTS, true) {
            Attribute::Ints(proto.ints.clone())
        } else {
            Attribute::Other
        })
    }

    /// Appends the nodes of `function`, which write straight to the outputs of `call`.
    fn call(
        &mut self,
        function: &FunctionProto,
        call: &NodeProto,
        caller: &Scope,
        into: &mut Vec<Node>,
    ) -> Checked<()> {
        let name = &function.name;
        self.calls += 1;
        self.spend(function.encoded_len())?;
        if call.input.len() > function.input.len() || call.output.len() > function.output.len() {
            return Err(format!(
                "a call of the function `{name}` has too many inputs or outputs"
            ));
        }
        let opsets = opsets(&function.opset_import);
        let outside = Scope::new(&opsets, None);
        let defaults = (function.attribute_proto.iter()).map(|it| (&*it.name, (it, &outside)));
        let given =
            (call.attribute.iter()).filter_map(|it| Some((&*it.name, caller.attribute(it)?)));
        let arguments: Arguments = defaults.chain(given).collect();

        let mut scope = Scope::new(&opsets, Some(&arguments));
        let mut inputs = caller.values(&call.input)?.into_iter();
        for input in &function.input {
            scope.define(input, inputs.next().flatten())?;
        }
        let results = function.output.iter().zip(caller.values(&call.output)?);
        let results: Vec<_> = results.filter_map(|(k, id)| Some((&**k, id?))).collect();
        let targets: HashMap<_, _> = results.iter().copied().collect();
        for name in defined_by(&function.node) {
            match targets.get(name) {
                Some(&id) => scope.define(name, Some(id))?,
                None => _ = self.define(&mut scope, name)?,
            }
        }
        self.nodes(&function.node, &scope, into)?;
        for (output, target) in results {
            let source = scope.value(output)?;
            // The function returns an input, or one value twice.
            if source != Some(target) {
                self.spend(ITEM_BYTES)?;
                into.push(identity(output, source, target));
            }
        }
        self.calls -= 1;
        Ok(())
    }

    fn nested<T>(&mut self, resolve: impl FnOnce(&mut Self) -> Checked<T>) -> Checked<T> {
        if self.depth == MAX_DEPTH {
            return Err(format!("{}, or a function calls itself", too_deep()));
        }
        self.depth += 1;
        let resolved = resolve(self);
        self.depth -= 1;
        resolved
    }

    /// What lies outside any call is bounded by the file, and costs nothing.
    fn spend(&mut self, bytes: usize) -> Checked<()> {
        if self.calls == 0 {
            return Ok(());
        }
        self.budget = (self.budget.checked_sub(bytes))
            .ok_or("its functions expand past the limit of 256 MiB, or about 500,000 nodes")?;
        Ok(())
    }
}

fn defined_by(nodes: &[NodeProto]) -> impl Iterator<Item = &str> {
    let outputs = nodes.iter().flat_map(|node| &node.output);
    outputs.map(String::as_str).filter(|name| !name.is_empty())
}

fn ports(protos: Vec<&ValueInfoProto>, scope: &Scope) -> Checked<Vec<Port>> {
    let port = |proto: &ValueInfoProto| {
        Ok(Port {
            id: (scope.value(&proto.name)?).ok_or("a graph's input or output has no value")?,
            name: proto.name.clone(),
            ty: Type::new(proto.r#type.as_ref()),
        })
    };
    protos.into_iter().map(port).collect()
}

fn identity(name: &str, input: Option<ValueId>, output: ValueId) -> Node {
    Node {
        name: name.into(),
        domain: String::new(),
        op_type: "Identity".into(),
        opset: 16,
        inputs: vec![input],
        outputs: vec![Some(output)],
        attributes: Vec::new(),
    }
}
