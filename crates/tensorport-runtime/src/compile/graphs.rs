//! The graphs that a function has, each ready to be lowered at any sizes that it admits.

use crate::lower::interpret;
use crate::partition::partition;
use crate::rewrite::{Folding, fold_constants, rewrite};
use crate::{Bindings, Device, Error, Module, Pass, Result, Tensor, TensorFact, untraced};
use lru::LruCache;
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;
use std::num::NonZero;
use std::sync::Arc;

/// A function keeps this many graphs with symbols, and drops the one unused for longest.
const MOST_GRAPHS: NonZero<usize> = NonZero::new(16).unwrap();

/// Rewritten and partitioned modules, by the facts and devices of their inputs.
pub(super) struct Graphs(Mutex<LruCache<Arc<Signature>, Arc<Module>, FxBuildHasher>>);

type Signature = (Vec<TensorFact>, Vec<Device>);

impl Default for Graphs {
    fn default() -> Self {
        Self(Mutex::new(LruCache::with_hasher(
            MOST_GRAPHS,
            FxBuildHasher,
        )))
    }
}

impl Graphs {
    /// The latest module that admits these inputs, and what its symbols then stand for.
    pub(super) fn find(&self, inputs: &[Tensor]) -> Option<(Arc<Module>, Bindings)> {
        let mut graphs = self.0.lock();
        let (key, bindings) = graphs.iter().find_map(|(key, _)| {
            let (facts, devices) = &**key;
            let is_placed = devices.iter().eq(inputs.iter().map(Tensor::device));
            Some((key, bind(facts.iter(), inputs).ok().filter(|_| is_placed)?))
        })?;
        let key = key.clone();
        Some((graphs.get(&key)?.clone(), bindings))
    }

    /// Keeps a module for later, if other sizes can use it.
    pub(super) fn keep(&self, module: &Arc<Module>, inputs: &[Tensor]) {
        let facts = Vec::from_iter(module.graph.inputs().map(|(_, fact)| fact.clone()));
        if facts
            .iter()
            .flat_map(TensorFact::dims)
            .any(|dim| dim.fixed().is_none())
        {
            let _evicted = self
                .0
                .lock()
                .push(Arc::new((facts, devices_of(inputs))), module.clone());
        }
    }
}

/// Takes a module through the stages that do not depend on sizes.
pub(super) fn prepare(module: &Module, inputs: &[Tensor], disabled: &[Pass]) -> Result<Module> {
    let rewritten = module.with_graph(rewrite(&module.graph, disabled)?);
    let mut module = partition(&rewritten, &devices_of(inputs))?;
    // Somebody else may write a shared tensor between calls, whatever its fact says.
    if !module.parameters.values().any(Tensor::is_shared)
        && let Some(Folding {
            constants,
            names,
            rest,
        }) = fold_constants(&module.graph)?
    {
        let constants = module.with_graph(constants);
        let values = untraced(|| interpret(&constants, Vec::new(), Bindings::NONE))?;
        module.parameters.extend(names.into_iter().zip(values));
        module = module.with_graph(rest);
    }
    Ok(module)
}

fn devices_of(inputs: &[Tensor]) -> Vec<Device> {
    inputs.iter().map(|input| input.device().clone()).collect()
}

/// What the symbols of `facts` stand for in `inputs`, or an error that names the input at fault.
pub(super) fn bind<'a>(
    facts: impl Iterator<Item = &'a TensorFact>,
    inputs: &[Tensor],
) -> Result<Bindings> {
    let (facts, mut bindings) = (Vec::from_iter(facts), Bindings::new());
    if facts.len() != inputs.len() {
        let reason = format!(
            "the function takes {} inputs, not {}",
            facts.len(),
            inputs.len()
        );
        return Err(Error::invalid_argument("call", reason));
    }
    for (at, (fact, input)) in facts.iter().zip(inputs).enumerate() {
        if !input.fits(fact, &bindings) {
            let unified = fact.unify_in(&input.fact(), &mut bindings);
            unified.map_err(|error| error.about(format!("input {at}")))?;
        }
    }
    Ok(bindings)
}
