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
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use tensorport_core::{Backend, DType, Error, Request, Result};
use tensorport_runtime::{Device, Tensor, compile};

pub(crate) enum Outcome {
    Passed(Route),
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
    let attempt = || {
        let verdict = match &case.body {
            Body::Script(script) => script(&own, case.dtype),
            Body::Call(trial) => trial.check(case.dtype, &own, &mut Random::new(seed, &case.name)),
        };
        guard
            .take_overrun()?
            .map_or(verdict, |overrun| Err(Fault::Wrong(overrun)))
    };
    match catch_unwind(AssertUnwindSafe(attempt)) {
        Ok(Ok(())) => judge_route(case, &own),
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

fn judge_route(case: &Case, device: &Device) -> Outcome {
    let counters = device.counters();
    if counters.host == 0 {
        let is_native = counters.decomposed + counters.simplified == 0;
        return Outcome::Passed(if is_native {
            Route::Native
        } else {
            Route::Decomposed
        });
    }
    match &case.body {
        Body::Call(trial) if case.dtype == DType::F32 && trial.call.spec().is_primitive => {
            let reasons = Vec::from_iter(counters.host_reasons.into_keys()).join("; ");
            Outcome::Failed(format!("an f32 primitive ran on the host: {reasons}"))
        }
        _ => Outcome::Passed(Route::Host),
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
    match trial.outputs(case.dtype, &uploads, &device) {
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
    fn outputs(&self, dtype: DType, uploads: &[Uploaded], device: &Device) -> Result<Vec<Array>> {
        let tensors: Vec<_> = uploads.iter().map(|upload| upload.view.clone()).collect();
        let results = match self.compiled {
            true => invoke_compiled(&self.call, dtype, &tensors, device)?,
            false => self.call.invoke(&tensors, dtype, device)?,
        };
        results
            .iter()
            .map(|result| download(&result.contiguous()?))
            .collect()
    }

    fn check(&self, dtype: DType, device: &Device, random: &mut Random) -> Result<(), Fault> {
        let (arrays, uploads) = self.stage(device, random)?;
        match (&self.expect, self.outputs(dtype, &uploads, device)) {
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
                self.answers(dtype, &arrays),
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
) -> Result<Vec<Tensor>> {
    let (call, constants, device) = (call.clone(), inputs[1..].to_vec(), device.clone());
    let plan =
        compile(move |traced| call.invoke(&[&traced[..], &constants].concat(), dtype, &device));
    // The calls around the one that counts show a stale input, and a result that is overwritten.
    let decoy = inputs[0].flip(..)?;
    (1..CALLS).try_for_each(|_| plan.call([decoy.clone()]).map(drop))?;
    let results = plan.call([inputs[0].clone()])?;
    plan.call([decoy])?;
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
