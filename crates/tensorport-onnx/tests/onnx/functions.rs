//! Functions that a model defines for itself.

use crate::bad_files::assert_refused;
use crate::text::{counting, cpu, file, graph, numbers};
use tensorport_onnx::file::proto::*;
use tensorport_onnx::{Error, Model};
use tensorport_runtime::Result;

/// A function of the domain `f`. An attribute `a=$b` refers to the call's attribute `b`.
fn function(name: &str, text: &str, subgraphs: &[GraphProto]) -> FunctionProto {
    let body = with_references(graph(text, subgraphs));
    let names = |ports: Vec<ValueInfoProto>| ports.into_iter().map(|port| port.name).collect();
    FunctionProto {
        name: name.into(),
        domain: "f".into(),
        input: names(body.input),
        output: names(body.output),
        node: body.node,
        ..Default::default()
    }
}

fn with_references(mut graph: GraphProto) -> GraphProto {
    for attribute in graph.node.iter_mut().flat_map(|node| &mut node.attribute) {
        if let Some(text) = attribute.s.take_if(|text| text.starts_with(b"$")) {
            attribute.ref_attr_name = String::from_utf8_lossy(&text[1..]).into();
        }
    }
    graph
}

fn open(graph: GraphProto, functions: Vec<FunctionProto>) -> Result<Model, Error> {
    let model = ModelProto::decode(&file(graph, 21)[..]).unwrap();
    Model::from_bytes(ModelProto { functions, ..model }.encode_to_vec(), &cpu())
}

#[test]
fn attributes_pass_through_calls_and_have_defaults() -> Result<()> {
    let mut double = function("Double", "x -> y; y = Concat x x axis=$along", &[]);
    double.attribute_proto = graph("->; _ = Defaults along=1", &[])
        .node
        .remove(0)
        .attribute;
    let outer = function(
        "Outer",
        "x -> y; t = f.Double x along=$side; y = Identity t",
        &[],
    );
    let text = "x -> t y; t = f.Outer x side=0; y = f.Outer t";
    let outputs = open(graph(text, &[]), vec![double, outer])?.run([("x", counting(&[1, 3]))])?;
    assert_eq!(
        [outputs.get(0)?.shape(), outputs.get(1)?.shape()],
        [[2, 3], [2, 6]]
    );
    Ok(())
}

#[test]
fn a_function_may_return_an_input_and_a_call_may_leave_things_out() -> Result<()> {
    let body = "x axes -> x y y unused; y = Squeeze x axes; unused = Identity x";
    let model = open(
        graph("i -> a b c; a b c = f.F i", &[]),
        vec![function("F", body, &[])],
    )?;
    let outputs = model.run([("i", counting(&[1, 3]))])?;
    assert_eq!(
        [0, 1, 2].map(|at| outputs.get(at).unwrap().shape()),
        [&[1, 3][..], &[3], &[3]]
    );
    Ok(())
}

#[test]
fn a_graph_that_is_passed_to_a_function_sees_the_callers_names() -> Result<()> {
    let branch = [graph("-> z; z = Identity x", &[])];
    let choose = function(
        "Choose",
        "x -> y; y = If x then_branch=$body else_branch=@0",
        &branch,
    );
    let model = open(
        graph("x -> y; y = f.Choose true body=@0", &branch),
        vec![choose],
    )?;
    assert_eq!(
        numbers(model.run([("x", counting(&[3]))])?.get(0)?),
        [0.0, 1.0, 2.0]
    );
    Ok(())
}

#[test]
fn recursion_and_exponential_growth_are_refused() {
    let call = || graph("x -> y; y = f.F0 x", &[]);
    let recursive = function("F0", "x -> y; y = f.F0 x", &[]);
    assert_refused(open(call(), vec![recursive]), "a function calls itself");

    let level = |at: usize| {
        let text = format!("x -> y; t = f.F{0} x; y = f.F{0} t", at + 1);
        function(&format!("F{at}"), &text, &[])
    };
    let mut leaf = function("F28", "x -> y; y = Identity x", &[]);
    leaf.node[0].name = "n".repeat(10_000);
    let doubling = (0..28).map(level).chain([leaf]).collect();
    assert_refused(open(call(), doubling), "expand past the limit");
}
