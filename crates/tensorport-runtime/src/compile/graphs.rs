//! The graphs that a function has, each ready to be lowered at any sizes that it admits.

use crate::lower::interpret;
use crate::partition::partition;
use crate::rewrite::{Folding, fold_constants, rewrite};
use crate::tensor::Lineage;
use crate::{Bindings, Device, Dim, Error, Module, Pass, Result, Tensor, TensorFact};
use lru::LruCache;
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;
use std::num::NonZero;
use std::sync::Arc;

/// A function keeps this many graphs with symbols, and drops the one unused for longest.
const MOST_GRAPHS: NonZero<usize> = NonZero::new(16).unwrap();

/// Rewritten and partitioned modules, by the facts and devices of their inputs, and their guards.
pub(super) struct Graphs(Mutex<LruCache<Arc<Signature>, Arc<Module>, FxBuildHasher>>);

type Signature = (Vec<TensorFact>, Vec<Device>, Vec<Dim>);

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
    pub(super) fn find(
        &self,
        inputs: &[Tensor],
        is_usable: impl Fn(&Bindings) -> bool,
    ) -> Option<(Arc<Module>, Bindings)> {
        let mut graphs = self.0.lock();
        let (key, bindings) = graphs.iter().find_map(|(key, module)| {
            let (facts, devices, _) = &**key;
            let is_placed = devices.iter().eq(inputs.iter().map(Tensor::device));
            let bindings = bind(facts.iter(), inputs).ok().filter(|_| is_placed)?;
            let holds = is_usable(&bindings) && module.graph.failed_guard(&bindings).is_none();
            holds.then_some((key, bindings))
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
            let signature = (facts, devices_of(inputs), module.graph.guards().into());
            let _evicted = self.0.lock().push(Arc::new(signature), module.clone());
        }
    }
}

/// Takes a module through the stages that do not depend on sizes.
pub(super) fn prepare(module: &Module, inputs: &[Tensor], disabled: &[Pass]) -> Result<Module> {
    let rewritten = module.with_graph(rewrite(module, disabled)?);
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
        // A function's graphs share them by their lineage.
        let values = Lineage::tracking(|| interpret(&constants, Vec::new(), Bindings::NONE))?;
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

/// What the module's symbols stand for in `inputs`, or an error if its graph does not hold there.
pub(super) fn bind_inputs(module: &Module, inputs: &[Tensor]) -> Result<Bindings> {
    let bindings = bind(module.graph.inputs().map(|(_, fact)| fact), inputs)?;
    match module.graph.failed_guard(&bindings) {
        None => Ok(bindings),
        Some(guard) => {
            let reason = format!("the graph holds only where {guard} >= 0");
            Err(Error::invalid_argument("call", reason))
        }
    }
}
