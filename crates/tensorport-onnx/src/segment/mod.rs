//! A run of nodes as a compiled function.

mod flatten;
mod signature;

use crate::error::{Error, Result};
use crate::file::ValueId;
use crate::value::{Operand, invalid};
use flatten::{Skeleton, carrier, flatten};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use signature::Signature;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tensorport_runtime::{self as runtime, Compiled, Device, Dims, Pass, Tensor, compile};

/// A segment keeps the functions for this many kinds of inputs, and drops the oldest.
const MOST_VARIANTS: usize = 16;

pub(crate) type Values = Vec<(ValueId, Operand)>;

/// What all the segments of a model share.
pub(crate) struct Settings {
    pub device: Device,
    pub disabled: Vec<Pass>,
    /// The dims of the model's inputs, where each is a number or one symbol.
    pub declared: FxHashMap<ValueId, Dims>,
    pub traces: AtomicUsize,
}

/// [`compile`], for a function of operands.
pub(crate) struct Segment {
    body: Arc<Body>,
    variants: Mutex<Vec<Variant>>,
}

struct Body {
    function: Box<dyn Fn(Values) -> Result<Values> + Send + Sync>,
    settings: Arc<Settings>,
    /// Traces may differ in what they leave on the host. One that gives more than plain tensors
    /// ends its results with its position here.
    exits: Mutex<Exits>,
    /// The latest error, with the name of its node, which `compile` cannot carry.
    failure: Mutex<Option<Error>>,
}

#[derive(Default)]
struct Exits {
    /// The values that every trace gives.
    ids: Vec<ValueId>,
    skeletons: Vec<Skeleton>,
}

/// The function for inputs of one structure, dtype and rank.
struct Variant {
    skeleton: Skeleton,
    signature: Signature,
    compiled: Arc<Compiled>,
}

/// A call that has its plan.
pub(crate) struct Call<'a> {
    body: &'a Body,
    pub compiled: Arc<Compiled>,
    pub inputs: Vec<Tensor>,
}

impl Segment {
    /// `function` always gives the same values, in the same order.
    pub fn new(
        settings: &Arc<Settings>,
        function: impl Fn(Values) -> Result<Values> + Send + Sync + 'static,
    ) -> Self {
        let body = Body {
            function: Box::new(function),
            settings: settings.clone(),
            exits: Mutex::default(),
            failure: Mutex::default(),
        };
        Self {
            body: Arc::new(body),
            variants: Mutex::default(),
        }
    }

    /// Traces and plans the function for these inputs, unless that has been done.
    pub fn prepare(&self, inputs: Values) -> Result<Call<'_>> {
        let body = &*self.body;
        let (skeleton, inputs) = flatten(inputs, &body.settings.device)?;
        let compiled = self.compiled(skeleton, &inputs)?;
        match compiled.plan(&inputs) {
            Ok(_) => Ok(Call {
                body,
                compiled,
                inputs,
            }),
            Err(error) => {
                let failure = body.failure.lock().clone();
                let named = failure.filter(|it| cause(it) == error);
                Err(named.unwrap_or(error.into()))
            }
        }
    }

    fn compiled(&self, skeleton: Skeleton, inputs: &[Tensor]) -> Result<Arc<Compiled>> {
        let variants = &mut *self.variants.lock();
        let is_it = |it: &Variant| it.skeleton == skeleton && it.signature.is_like(inputs);
        let signature = match variants.iter().position(is_it) {
            Some(at) if variants[at].signature.admits(inputs) => {
                return Ok(variants[at].compiled.clone());
            }
            Some(at) => variants.remove(at).signature.widened(inputs)?,
            None => {
                let declared = |id| self.body.settings.declared.get(&id?);
                Signature::new(inputs, skeleton.owners().map(declared))?
            }
        };
        let (body, entry) = (self.body.clone(), skeleton.clone());
        let compiled = compile(move |inputs| body.trace(entry.unflatten(inputs)?));
        let compiled = compiled.with_input_facts(signature.facts())?;
        let disabled = self.body.settings.disabled.iter();
        let compiled = Arc::new(disabled.fold(compiled, |it, &pass| it.without(pass)));
        variants.truncate(MOST_VARIANTS - 1);
        variants.insert(
            0,
            Variant {
                skeleton,
                signature,
                compiled: compiled.clone(),
            },
        );
        Ok(compiled)
    }
}

impl Body {
    fn trace(&self, inputs: Values) -> runtime::Result<Vec<Tensor>> {
        self.settings.traces.fetch_add(1, Relaxed);
        let outputs =
            (self.function)(inputs).map_err(|error| cause(self.failure.lock().insert(error)))?;
        let ids = Vec::from_iter(outputs.iter().map(|output| output.0));
        let (skeleton, mut tensors) = flatten(outputs, &self.settings.device)?;
        let exits = &mut *self.exits.lock();
        if skeleton != Skeleton::plain(ids.iter().copied()) {
            let known = exits.skeletons.iter().position(|it| *it == skeleton);
            let position = known.unwrap_or_else(|| {
                exits.skeletons.push(skeleton);
                exits.skeletons.len() - 1
            });
            // Having more tensors than values is what tells it from a plain result.
            let count = tensors.len().max(ids.len()) + 1;
            tensors.resize(count, carrier(position.into(), &self.settings.device)?);
        }
        exits.ids = ids;
        Ok(tensors)
    }
}

impl Call<'_> {
    pub fn run(self) -> Result<Values> {
        let tensors = self.compiled.call(self.inputs)?;
        let exits = self.body.exits.lock();
        let Some(last) = tensors.last().filter(|_| tensors.len() > exits.ids.len()) else {
            let tensors = tensors.into_iter().map(Operand::Tensor);
            return Ok(exits.ids.iter().copied().zip(tensors).collect());
        };
        let skeleton = exits.skeletons.get(last.size(1)?);
        Ok((skeleton.ok_or_else(|| invalid("a segment lost its results"))?).unflatten(tensors)?)
    }
}

/// The runtime's error inside one from running nodes.
fn cause(error: &Error) -> runtime::Error {
    match error {
        Error::Node { cause, .. } => (**cause).clone(),
        other => other.clone().into(),
    }
}
