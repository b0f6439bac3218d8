//! Running one case, and judging it.

use crate::answer::Answer;
use crate::array::Array;
use crate::call::Call;
use crate::case::{Body, Case, Expect, Refusal, Trial};
use crate::guard::Guard;
use crate::random::Random;
use crate::report::Route;
use crate::script::{CALLS, Fault};
use crate::tolerance::Tolerance;
use crate::transfer::{Uploaded, download, upload};
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use tensorport_core::{Backend, DType, Error, Request, Result};
use tensorport_runtime::{Device, Tensor, compile};

/// Each `op: reason`.
type Unclaimed = BTreeSet<String>;

pub(crate) enum Outcome {
    /// With what a graph compiler declined on the way.
    Passed(Route, Unclaimed),
    Failed(String),
    Skipped(String),
}

pub(crate) fn run(case: &Case, device: &Device, seed: u64) -> Outcome {
    let guard = Guard::new(device.backend().clone());
    // A guard would hide packing and recording from a plan, and the queue's timing from a script.
    let is_guarded = matches!(&case.body, Body::Call(trial) if !trial.compiled);
    let own = twin(
        device,
        if is_guarded {
            Arc::new(guard.clone())
        } else {
            device.backend().clone()
        },
    );
    own.set_pooling(!is_guarded);
    let mut unclaimed = Unclaimed::new();
    let attempt = || {
        let verdict = match &case.body {
            Body::Script(script) => script(&own, case.dtype),
            Body::Call(trial) => {
                let random = &mut Random::new(seed, &case.name);
                trial.check(case.dtype, &own, random, &mut unclaimed)
            }
        };
        guard
            .take_overrun()?
            .map_or(verdict, |overrun| Err(Fault::Wrong(overrun)))
    };
    match catch_unwind(AssertUnwindSafe(attempt)) {
        Ok(Ok(())) => judge_route(case, &own, unclaimed),
        Ok(Err(Fault::Error(error @ Error::OutOfMemory { .. }))) if case.large => {
            Outcome::Skipped(error.to_string())
        }
        Ok(Err(Fault::Error(error))) => Outcome::Failed(error.to_string()),
        Ok(Err(Fault::Wrong(message))) => Outcome::Failed(message),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text
                .or(panic.downcast_ref::<&str>().copied())
                .unwrap_or("no message");
            Outcome::Failed(format!("it panicked: {text}"))
        }
    }
}

fn judge_route(case: &Case, device: &Device, unclaimed: Unclaimed) -> Outcome {
    let (counters, graphs_only) = (device.counters(), device.info().graphs_only);
    // Such a device leaves even a claimed case's constants to the host.
    let is_claimed = graphs_only && counters.subgraphs > 0 && unclaimed.is_empty();
    if counters.host == 0 || is_claimed {
        let route = match counters.decomposed + counters.simplified {
            0 => Route::Native,
            _ => Route::Decomposed,
        };
        return Outcome::Passed(route, unclaimed);
    }
    match &case.body {
        _ if graphs_only => Outcome::Passed(Route::Unclaimed, unclaimed),
        Body::Call(trial) if case.dtype == DType::F32 && trial.call.spec().is_primitive => {
            let reasons = Vec::from_iter(counters.host_reasons.into_keys()).join("; ");
            Outcome::Failed(format!("an f32 primitive ran on the host: {reasons}"))
        }
        _ => Outcome::Passed(Route::Host, unclaimed),
    }
}

/// What the backend of `reference` is asked to prepare for a case. Results are not checked.
pub(crate) fn requests(case: &Case, reference: &Device, seed: u64) -> Result<Vec<Request>> {
    let Body::Call(trial) = &case.body else {
        return Ok(Vec::new());
    };
    let guard = Guard::new(reference.backend().clone());
    let device = twin(reference, Arc::new(guard.clone()));
    let (_, uploads) = trial.stage(&device, &mut Random::new(seed, &case.name))?;
    match trial.outputs(case.dtype, &uploads, &device, &mut Unclaimed::new()) {
        Err(error) if !matches!(trial.expect, Expect::Refusal(_)) => Err(error),
        _ => Ok(guard.take_requests()),
    }
}

/// A device like `device`, with counters of its own.
fn twin(device: &Device, backend: Arc<dyn Backend>) -> Device {
    let twin = Device::from_backend(device.name().clone(), device.info().clone(), backend);
    twin.set_strict(device.is_strict());
    twin
}

impl Trial {
    fn stage(&self, device: &Device, random: &mut Random) -> Result<(Vec<Array>, Vec<Uploaded>)> {
        let arrays: Vec<_> = self
            .inputs
            .iter()
            .map(|input| input.generate(random))
            .collect();
        let uploads = arrays
            .iter()
            .zip(&self.inputs)
            .map(|(array, input)| upload(array, input.view, device));
        let uploads = uploads.collect::<Result<_, _>>()?;
        Ok((arrays, uploads))
    }

    /// Views are made contiguous on the device, so that it is the device that follows their strides.
    fn outputs(
        &self,
        dtype: DType,
        uploads: &[Uploaded],
        device: &Device,
        unclaimed: &mut Unclaimed,
    ) -> Result<Vec<Array>> {
        let tensors: Vec<_> = uploads.iter().map(|upload| upload.view.clone()).collect();
        let results = match self.compiled {
            true => invoke_compiled(&self.call, dtype, &tensors, device, unclaimed)?,
            false => self.call.invoke(&tensors, dtype, device)?,
        };
        results
            .iter()
            .map(|result| download(&result.contiguous()?))
            .collect()
    }

    /// The outputs of the call as a compiled function, whose graph has its operands' views too.
    fn graph_outputs(
        &self,
        dtype: DType,
        uploads: &[Uploaded],
        device: &Device,
        unclaimed: &mut Unclaimed,
    ) -> Result<Vec<Array>> {
        let (call, on) = (self.call.clone(), device.clone());
        let arranges = Vec::from_iter(uploads.iter().map(|it| it.arrange.clone()));
        let function = compile(move |wholes| {
            let views = arranges
                .iter()
                .zip(&wholes)
                .map(|(arrange, it)| arrange(it));
            let results = call.invoke(&views.collect::<Result<Vec<_>>>()?, dtype, &on)?;
            results.iter().map(Tensor::contiguous).collect()
        });
        let wholes = Vec::from_iter(uploads.iter().map(|it| it.whole.clone()));
        match function.plan(&wholes) {
            // No graph can hold an op whose result's shape depends on values.
            Err(Error::Trace { .. }) => return self.outputs(dtype, uploads, device, unclaimed),
            plan => unclaimed.extend(plan?.unclaimed().map(|it| it.0.into())),
        }
        function.call(wholes)?.iter().map(download).collect()
    }

    /// Checks the device's kernels, if it has any, and then its graph compiler, if it has one.
    fn check(
        &self,
        dtype: DType,
        device: &Device,
        random: &mut Random,
        unclaimed: &mut Unclaimed,
    ) -> Result<(), Fault> {
        let (arrays, uploads) = self.stage(device, random)?;
        let is_graph = !self.compiled && device.backend().graph_compiler().is_some();
        if !(is_graph && device.info().graphs_only) {
            let outputs = self.outputs(dtype, &uploads, device, unclaimed);
            self.judge(dtype, &arrays, &uploads, outputs)?;
        }
        if is_graph {
            let outputs = self.graph_outputs(dtype, &uploads, device, unclaimed);
            self.judge(dtype, &arrays, &uploads, outputs)?;
        }
        Ok(())
    }

    fn judge(
        &self,
        dtype: DType,
        arrays: &[Array],
        uploads: &[Uploaded],
        outputs: Result<Vec<Array>>,
    ) -> Result<(), Fault> {
        match (&self.expect, outputs) {
            (Expect::Refusal(kind), Ok(_)) => {
                return Err(Fault::Wrong(format!(
                    "it gave a result, not an error of kind {kind:?}"
                )));
            }
            (Expect::Refusal(kind), Err(error)) if Refusal::of(&error) == Some(*kind) => {}
            (_, Err(error)) => return Err(error.into()),
            (_, Ok(results)) => compare(
                self.call.spec().tolerance,
                &results,
                self.answers(dtype, arrays),
            )?,
        }
        for (number, upload) in uploads.iter().enumerate() {
            if upload.whole.to_bytes()? != upload.bytes {
                return Err(Fault::Wrong(format!(
                    "it changed the buffer of input {number}"
                )));
            }
        }
        Ok(())
    }

    pub fn answers(&self, dtype: DType, inputs: &[Array]) -> Vec<Array<Answer>> {
        let mut answers = self.call.oracle(inputs, dtype);
        if let (Expect::Known(shape, values), Some(first)) = (&self.expect, answers.first_mut()) {
            first.shape.clone_from(shape);
            for (answer, known) in first.items.iter_mut().zip(values.iter().cycle()) {
                answer.value = known.cast(first.dtype);
            }
        }
        answers
    }
}

/// The plan's one input is the first, and the others are its constants.
fn invoke_compiled(
    call: &Arc<dyn Call>,
    dtype: DType,
    inputs: &[Tensor],
    device: &Device,
    unclaimed: &mut Unclaimed,
) -> Result<Vec<Tensor>> {
    let (call, constants, device) = (call.clone(), inputs[1..].to_vec(), device.clone());
    let plan =
        compile(move |traced| call.invoke(&[&traced[..], &constants].concat(), dtype, &device));
    // The calls around the one that counts show a stale input, and a result that is overwritten.
    let decoy = inputs[0].flip(..)?;
    (1..CALLS).try_for_each(|_| plan.call([decoy.clone()]).map(drop))?;
    let results = plan.call([inputs[0].clone()])?;
    plan.call([decoy])?;
    unclaimed.extend(plan.plan(&inputs[..1])?.unclaimed().map(|it| it.0.into()));
    Ok(results)
}

fn compare(
    tolerance: Tolerance,
    results: &[Array],
    answers: Vec<Array<Answer>>,
) -> Result<(), Fault> {
    if results.len() != answers.len() {
        return Err(Fault::Wrong(format!(
            "{} results, not {}",
            results.len(),
            answers.len()
        )));
    }
    for (number, (result, answer)) in results.iter().zip(&answers).enumerate() {
        let output = if results.len() > 1 {
            format!("output {number}: ")
        } else {
            String::new()
        };
        tolerance
            .check(result, answer)
            .map_err(|message| Fault::Wrong(output + &message))?;
    }
    Ok(())
}
