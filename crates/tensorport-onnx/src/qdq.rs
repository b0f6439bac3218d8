//! Finds the integer arithmetic that a quantised file spells in several nodes.
//!
//! A node that matches is replaced by one that reads the integers. The nodes that it read through
//! stay, and are dropped with other dead code unless something else needs them.

use crate::file::{Attribute, ElementType, Graph, Node, ValueId};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use tensorport_runtime::DType;

/// The domain of an op that takes the inputs of its operands' `DequantizeLinear`s. Its inputs are
/// x, its scale and its zero point, then those of the weight, and then any bias. The attributes of
/// those nodes begin with `x_` and `w_`.
pub(crate) const DOMAIN: &str = "tensorport.qdq";

type Shapes = FxHashMap<ValueId, Vec<usize>>;

/// It leaves alone the nodes whose op the user has replaced.
pub(crate) fn fuse(graph: &mut Graph, is_replaced: &dyn Fn(&Node) -> bool) {
    fuse_within(graph, is_replaced, &mut Shapes::default());
}

/// `shapes` are those of the initialisers that have been seen.
fn fuse_within(graph: &mut Graph, is_replaced: &dyn Fn(&Node) -> bool, shapes: &mut Shapes) {
    shapes.extend((graph.initializers.iter()).map(|(id, it)| (*id, it.shape().to_vec())));
    let mut producers = FxHashMap::default();
    for node in graph.nodes.iter().filter(|node| !is_replaced(node)) {
        producers.extend(node.outputs.iter().flatten().map(|&id| (id, node)));
    }
    let matcher = Matcher { producers, shapes };
    let fused = Vec::from_iter(graph.nodes.iter().map(|node| matcher.fused(node)));
    for (node, fused) in graph.nodes.iter_mut().zip(fused) {
        if let Some(fused) = fused.filter(|_| !is_replaced(node)) {
            *node = fused;
        }
        for (_, attribute) in &mut node.attributes {
            if let Attribute::Graph(subgraph) = attribute {
                fuse_within(Arc::make_mut(subgraph), is_replaced, shapes);
            }
        }
    }
}

/// It sees the nodes of one graph, so a fused node reads nothing that its graph does not capture.
struct Matcher<'a> {
    producers: FxHashMap<ValueId, &'a Node>,
    shapes: &'a Shapes,
}

fn input(node: &Node, at: usize) -> Option<ValueId> {
    *node.inputs.get(at)?
}

impl<'a> Matcher<'a> {
    fn fused(&self, node: &Node) -> Option<Node> {
        match (&*node.domain, &*node.op_type) {
            ("", "MatMul" | "Gemm" | "Conv") => self.layer(node),
            ("", "Gather") => self.lookup(node),
            ("", "Mul") => (0..2).find_map(|sums| self.dynamic_matmul(node, sums)),
            _ => None,
        }
    }

    /// The node that gives an input of `node`, if it is of this type.
    fn source(&self, node: &Node, at: usize, op_type: &str) -> Option<&'a Node> {
        let producer = *self.producers.get(&input(node, at)?)?;
        let is_standard = matches!(&*producer.domain, "" | "com.microsoft");
        (is_standard && producer.op_type == op_type).then_some(producer)
    }

    /// The `DequantizeLinear` that gives an input, in the dtype of its scale.
    fn dequantized(&self, node: &Node, at: usize) -> Option<&'a Node> {
        let source = self.source(node, at, "DequantizeLinear")?;
        let is_plain = matches!(
            source.attribute("output_dtype"),
            None | Some(Attribute::Int(0))
        );
        (is_plain && input(source, 1).is_some()).then_some(source)
    }

    fn layer(&self, node: &Node) -> Option<Node> {
        let mut fused = Node {
            domain: DOMAIN.into(),
            inputs: Vec::new(),
            ..node.clone()
        };
        // PyTorch exports a linear layer as a `MatMul` with its weight's transpose.
        let transpose = self.source(node, 1, "Transpose").filter(|it| {
            let swaps = matches!(it.attribute("perm"), Some(Attribute::Ints(it)) if *it == [1, 0]);
            swaps && node.op_type == "MatMul"
        });
        let weight = match transpose {
            Some(transpose) => {
                fused.attributes.push(("transB".into(), Attribute::Int(1)));
                self.dequantized(transpose, 0)?
            }
            None => self.dequantized(node, 1)?,
        };
        match self.dequantized(node, 0) {
            Some(x) => absorb(&mut fused, x, "x_"),
            None => fused.inputs.extend([input(node, 0), None, None]),
        }
        absorb(&mut fused, weight, "w_");
        fused.inputs.push(input(node, 2));
        Some(fused)
    }

    /// An embedding table with one scale.
    fn lookup(&self, node: &Node) -> Option<Node> {
        let table = self.dequantized(node, 0)?;
        let scale = self.shapes.get(&input(table, 1)?)?;
        scale.iter().all(|&size| size == 1).then(|| Node {
            domain: DOMAIN.into(),
            inputs: vec![
                input(table, 0),
                input(node, 1),
                input(table, 1),
                input(table, 2),
            ],
            ..node.clone()
        })
    }

    /// `Cast(MatMulInteger(codes, weight)) × (step × scales)`, of a `DynamicQuantizeLinear`.
    /// `sums` is the input of `product` that may be the first factor.
    fn dynamic_matmul(&self, product: &Node, sums: usize) -> Option<Node> {
        let (cast, scaling) = (
            self.source(product, sums, "Cast")?,
            self.source(product, 1 - sums, "Mul")?,
        );
        let matmul = self.source(cast, 0, "MatMulInteger")?;
        let quantize = self.source(matmul, 0, "DynamicQuantizeLinear")?;
        let [codes, step @ Some(_), zero @ Some(_)] = quantize.outputs[..] else {
            return None;
        };
        let scales = input(
            scaling,
            1 - scaling.inputs.iter().take(2).position(|&it| it == step)?,
        );
        let shape = |id: Option<ValueId>| self.shapes.get(&id?).map(Vec::as_slice);
        let is_per_column = match (shape(input(matmul, 1))?, shape(scales)?) {
            ([_, _], [] | [1]) => true,
            ([_, columns], [count]) => columns == count,
            _ => false,
        };
        let to_f32 = matches!(cast.attribute("to"), Some(&Attribute::Int(it)) if it == i64::from(ElementType::of(DType::F32).0));
        (is_per_column && to_f32 && [input(matmul, 0), input(matmul, 2)] == [codes, zero]).then(
            || Node {
                name: matmul.name.clone(),
                domain: "com.microsoft".into(),
                op_type: "DynamicQuantizeMatMul".into(),
                opset: 1,
                inputs: vec![
                    input(quantize, 0),
                    input(matmul, 1),
                    scales,
                    input(matmul, 3),
                ],
                outputs: product.outputs.clone(),
                attributes: Vec::new(),
            },
        )
    }
}

/// Appends the three inputs of a `DequantizeLinear`, and its attributes.
fn absorb(fused: &mut Node, dequantize: &Node, prefix: &str) {
    fused.inputs.extend((0..3).map(|at| input(dequantize, at)));
    let attributes = dequantize.attributes.iter();
    (fused.attributes).extend(attributes.map(|(name, it)| (format!("{prefix}{name}"), it.clone())));
}
