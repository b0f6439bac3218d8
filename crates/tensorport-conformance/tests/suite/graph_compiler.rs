//! Backends with a graph compiler, which runs its subgraphs on the reference plugin, and what the
//! suite makes of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use tensorport_conformance::{Report, Route, Suite};
use tensorport_core::graph::{Graph, Operation};
use tensorport_core::{
    Backend, Bindings, Buffer, Claim, DType, Error, GraphCompiler, Kernel, Launch, Offer, Op,
    Request, Result, TensorFact,
};
use tensorport_runtime::{Compiled, Device, Module, Tensor};

#[derive(Clone, Copy)]
pub struct Double {
    pub claims: fn(&Operation) -> bool,
    pub has_kernels: bool,
    pub is_queued: bool,
    pub fault: Option<Fault>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    FailsToCompile,
    AnswersTooFew,
    ReversesResults,
}

/// It has no kernels, and claims every node.
pub const NPU: Double = Double {
    claims: |_| true,
    has_kernels: false,
    is_queued: false,
    fault: None,
};

pub fn is_no_composite(operation: &Operation) -> bool {
    !matches!(operation, Operation::Compute(op, _) if !op.is_primitive())
}

pub fn reference() -> Device {
    Device::open("ndarray").unwrap()
}

impl Double {
    pub fn open(self) -> Device {
        let mut info = reference().info().clone();
        (info.graphs_only, info.synchronous) = (!self.has_kernels, !self.is_queued);
        let device = Device::from_backend("npu".parse().unwrap(), info, Arc::new(self));
        device.set_strict(false);
        device
    }
}

// SAFETY: its buffers are the reference plugin's, which checks every access.
unsafe impl Backend for Double {
    fn alloc(&self, dtype: DType, len: usize) -> Result<Buffer> {
        reference().backend().alloc(dtype, len)
    }

    unsafe fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        // SAFETY: `alloc` hands out the reference plugin's own buffers.
        unsafe { reference().backend().write(buffer, bytes) }
    }

    unsafe fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: `alloc` hands out the reference plugin's own buffers.
        unsafe { reference().backend().read(buffer, start, bytes) }
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn prepare(&self, request: &Request) -> Result<Offer> {
        match self.has_kernels {
            true => reference().backend().prepare(request),
            false => Ok(Offer::decline("it runs only subgraphs")),
        }
    }

    fn graph_compiler(&self) -> Option<&dyn GraphCompiler> {
        Some(self)
    }
}

impl GraphCompiler for Double {
    fn claim(&self, graph: &Graph) -> Result<Vec<Claim>> {
        let skipped = usize::from(self.fault == Some(Fault::AnswersTooFew));
        let nodes = graph.nodes().iter().skip(skipped);
        let claims = nodes.map(|node| match &node.operation {
            Operation::Compute(Op::Custom { .. }, _) => Claim::Declined("it is unknown".into()),
            operation if (self.claims)(operation) => Claim::Claimed,
            _ => Claim::Declined("the test says so".into()),
        });
        Ok(claims.collect())
    }

    unsafe fn compile(&self, subgraph: &Graph, buffers: &[&Buffer]) -> Result<Arc<dyn Kernel>> {
        let is_source =
            |it: &Operation| matches!(it, Operation::Input(_) | Operation::Parameter(_));
        for node in subgraph.nodes() {
            assert!(is_source(&node.operation) || (self.claims)(&node.operation));
            let is_output = node
                .outputs
                .iter()
                .any(|it| subgraph.outputs().contains(it));
            let is_view = matches!(node.operation, Operation::View(_));
            assert!(!is_output || !(is_view || is_source(&node.operation)));
        }
        let mut parameters = BTreeMap::new();
        for ((name, fact), buffer) in subgraph.parameters().zip(buffers) {
            parameters.insert(name.into(), tensor(buffer, fact)?);
        }
        Ok(Arc::new(Interpreter {
            function: Module::new(subgraph.clone(), &parameters, &reference())?.compile(),
            inputs: subgraph.inputs().map(|it| it.1.clone()).collect(),
            double: *self,
        }))
    }
}

fn tensor(buffer: &Buffer, fact: &TensorFact) -> Result<Tensor> {
    let mut bytes = vec![0; fact.bytes(Bindings::NONE)?];
    // SAFETY: the buffer is the reference plugin's, and starts with elements of this fact.
    unsafe { reference().backend().read(buffer, 0, &mut bytes)? };
    Tensor::from_bytes(
        &bytes,
        fact.shape(Bindings::NONE)?,
        fact.dtype(),
        &reference(),
    )
}

struct Interpreter {
    function: Compiled,
    inputs: Vec<TensorFact>,
    double: Double,
}

impl Kernel for Interpreter {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        assert!(launch.request().operands().all(|it| it.layout.is_dense()));
        let inputs = launch.inputs().iter().zip(&self.inputs);
        let inputs: Vec<_> = inputs
            .map(|(it, fact)| tensor(it, fact))
            .collect::<Result<_>>()?;
        let results = match (self.function.call(inputs), launch.status()) {
            (Err(Error::IndexOutOfRange { .. }), Some(status)) => {
                // SAFETY: a status is one of this backend's buffers, with room for a u32.
                return unsafe { self.double.write(status, &1u32.to_ne_bytes()) };
            }
            (results, _) => results?,
        };
        for (mut result, output) in results.into_iter().zip(launch.outputs()) {
            if self.double.fault == Some(Fault::ReversesResults) {
                result = result.flip(..)?;
            }
            // SAFETY: the bytes are the elements of a dense output, whose buffer is this launch's.
            unsafe { self.double.write(output, &result.to_bytes()?)? };
        }
        Ok(())
    }

    fn compile(&self) -> Result<()> {
        match self.double.fault {
            Some(Fault::FailsToCompile) => Err(Error::backend("npu", "its compiler gave up")),
            _ => Ok(()),
        }
    }
}

fn check(double: Double, cases: &[&str]) -> Report {
    let suite = Suite::new().cases(cases.iter().copied());
    suite.run(&double.open()).unwrap()
}

#[test]
fn a_compiler_of_the_primitives_runs_every_op_without_kernels() {
    let double = Double {
        claims: is_no_composite,
        ..NPU
    };
    let report = check(double, &["*/f32/transposed"]);
    assert_eq!(report.failed, 0, "{report}");
    for op in ["softmax", "layer_norm", "conv2d", "attention", "sort"] {
        assert!(report.ops[op].decomposed > 0, "{op}\n{report}");
    }
    assert!(report.passed > 10 * report.unclaimed, "{report}");
}

#[test]
fn a_case_that_is_not_claimed_does_not_count_as_passed() {
    let claims = |it: &Operation| !matches!(it, Operation::Compute(Op::MatMul, _));
    let report = check(
        Double { claims, ..NPU },
        &["matmul/f32/transposed", "neg/f32/flipped"],
    );
    assert_eq!((report.passed, report.failed, report.unclaimed), (1, 0, 1));
    assert_eq!(report.ops["matmul"].route, Route::Unclaimed);
    assert_eq!(report.unclaimed_reasons["matmul: the test says so"], 1);
    assert!(report.to_string().contains("0 skipped, 1 unclaimed; seed"));
}

#[test]
fn a_wrong_subgraph_fails_whether_or_not_the_kernels_are_right() {
    for has_kernels in [false, true] {
        let double = Double {
            has_kernels,
            fault: Some(Fault::ReversesResults),
            ..NPU
        };
        assert_eq!(check(double, &["neg/f32/contiguous"]).failed, 1);
    }
}
