//! Graphs with quantised weights are saved and opened, and nothing in them is trusted.

use crate::one_op;
use crate::quantized::random_weights;
use crate::support::{floats, plain, tensor};
use std::collections::BTreeMap;
use tensorport_runtime::BlockFormat::{Q4_0, Q8_0};
use tensorport_runtime::plugin::Op;
use tensorport_runtime::{
    Activation, Bindings, DType, Error, Generator, GraphBuilder, Module, QuantizedTensor, Result,
    Scalar, Tensor, TensorFact,
};

fn decoder(tokens: &Tensor, table: &QuantizedTensor, experts: &QuantizedTensor) -> Result<Tensor> {
    let x = table.rows(tokens, DType::F32)?;
    let picks = x
        .linear(&table.narrow(0, 1, 3)?.dequantize(DType::F32)?, None)?
        .topk(2, -1, true)?
        .1;
    x.unsqueeze(1)?
        .quantized_expert_linear(experts, &picks)?
        .sum(1)?
        .quantized_linear(table, None)
}

#[test]
fn a_saved_graph_serves_every_length_and_survives_tampering() -> Result<()> {
    let graph = GraphBuilder::build(&Bindings::new().with("n", 1), |graph| {
        let weight = |name, fact| QuantizedTensor::new(graph.parameter(name, fact)?, Q8_0);
        let (table, experts) = (
            weight("table", "5,34,u8")?,
            weight("experts", "3,32,34,u8")?,
        );
        Ok(vec![decoder(
            &graph.input("tokens", "n,i32")?,
            &table,
            &experts,
        )?])
    })?;
    let (text, device, random) = (
        serde_json::to_string(&graph).unwrap(),
        plain(),
        Generator::new(1),
    );
    let table = random_weights(&[5, 32], &random, &device)?;
    let experts = random_weights(&[3, 32, 32], &random, &device)?;
    let weights = [("table", &table), ("experts", &experts)];
    let weights = BTreeMap::from(weights.map(|(name, it)| (name.into(), it.bytes().clone())));
    let function = Module::new(serde_json::from_str(&text).unwrap(), &weights, &device)?.compile();
    for length in [0, 1, 9] {
        let tokens = random.randint(0, 5, [length], DType::I32, &device)?;
        let expected = floats(&decoder(&tokens, &table, &experts)?);
        assert_eq!(floats(&function.call([tokens])?[0]), expected);
    }

    let mut refused = 0;
    for (at, _) in text.match_indices(|it: char| it.is_ascii_digit()) {
        for number in ["0", "4"] {
            if let Ok(graph) =
                serde_json::from_str(&[&text[..at], number, &text[at + 1..]].concat())
            {
                let tokens = tensor(&[4, 2], &[2], &device);
                let result = Module::new(graph, &weights, &device)
                    .and_then(|it| it.compile().call([tokens]));
                refused += usize::from(matches!(result, Err(Error::InvalidArgument { .. })));
            }
        }
    }
    assert!(refused > 30, "{refused}");
    Ok(())
}

#[test]
fn a_node_with_one_wrong_operand_is_refused() -> Result<()> {
    let (device, activation) = (plain(), Activation::Silu);
    let layer = Op::QuantizedLinear {
        format: Q4_0,
        bias: true,
        activation: None,
        residual: true,
    };
    let gated = Op::GatedLinear {
        format: Some(Q4_0),
        activation,
    };
    let normed = |op: &Op| Op::Normed(Box::new(op.clone()));
    // The result's fact comes last.
    let nodes = [
        (Op::Dequantize(Q4_0), "3,18,u8 3,32,f32"),
        (Op::QuantizedRows(Q4_0), "3,18,u8 2,i64 2,32,f32"),
        (
            Op::ExpertLinear { format: None },
            "2,5,7,f32 2,5,u32 4,3,7,f32 2,5,3,f32",
        ),
        (
            Op::ExpertLinear { format: Some(Q4_0) },
            "2,5,32,f32 2,5,i32 4,3,18,u8 2,5,3,f32",
        ),
        (
            normed(&layer),
            "2,32,f32 3,18,u8 3,f32 2,3,f32 32,f32 2,3,f32",
        ),
        (normed(&gated), "2,32,f32 3,18,u8 3,18,u8 32,f32 2,3,f32"),
        (layer, "2,32,f32 3,18,u8 3,f32 2,3,f32 2,3,f32"),
        (gated, "2,32,f32 3,18,u8 3,18,u8 2,3,f32"),
    ];
    let run = |op: &Op, facts: &[String]| {
        let (result, facts) = facts.split_last().unwrap();
        let zeros = |fact: &String| {
            let fact: TensorFact = fact.parse()?;
            Tensor::zeros(fact.shape(Bindings::NONE)?, fact.dtype(), &device)
        };
        let inputs: Vec<_> = facts.iter().map(zeros).collect::<Result<_>>()?;
        let epsilon = matches!(op, Op::Normed(_)).then_some(Scalar::from(1f32));
        one_op::run(op, &inputs, epsilon.as_slice(), result.parse()?)
    };
    let is_refused = |op: &Op, facts: &[String]| {
        run(op, facts).is_err_and(|it| it.to_string().contains("cannot give"))
    };
    for (op, facts) in &nodes {
        let facts = Vec::from_iter(facts.split(' ').map(String::from));
        run(op, &facts)?;
        for at in 0..facts.len() {
            let (sizes, dtype) = facts[at].rsplit_once(',').unwrap();
            for wrong in [
                format!("{sizes},i8"),
                format!("1,{sizes},{dtype}"),
                format!("{sizes}0,{dtype}"),
                dtype.into(),
            ] {
                let mut facts = facts.clone();
                facts[at] = wrong;
                assert!(is_refused(op, &facts), "{op} {facts:?}");
            }
        }
        assert!(is_refused(op, &[&facts[..1], &facts].concat()), "{op}");
    }
    let facts = ["2,32,f32", "32,f32", "32,f32", "2,32,f32"].map(String::from);
    assert!(is_refused(&normed(&normed(&Op::Copy)), &facts));
    assert!(is_refused(
        &normed(&Op::Softmax { log: false }),
        &[&facts[..1], &facts[2..]].concat()
    ));
    Ok(())
}
