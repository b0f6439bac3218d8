//! The bounded cache of a backend's answers to requests.

use super::{Device, Route};
use crate::dispatch::merged;
use crate::{CustomOffer, CustomOp, DType, Error, Layout, Result};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHasher};
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use tensorport_core::{Kernel, Launch, Offer, Op, Operand, Request};

/// The cache holds at most twice this many answers.
const GENERATION: usize = 4096;

/// A backend's answer to one request.
pub(crate) struct Prepared {
    /// The request as the caller made it.
    pub(crate) key: Request,
    /// The request as the plugin saw it, with its axes merged.
    pub(crate) request: Request,
    /// The kernel, or the reason why there is none.
    pub(crate) kernel: Result<Arc<dyn Kernel>, String>,
}

/// An answer that goes unused while a whole generation fills up is dropped.
#[derive(Default)]
pub(super) struct KernelCache(Mutex<[FxHashMap<u64, Arc<Prepared>>; 2]>);

impl KernelCache {
    fn get(&self, hash: u64) -> Option<Arc<Prepared>> {
        let mut generations = self.0.lock();
        if let Some(prepared) = generations[0].get(&hash) {
            return Some(prepared.clone());
        }
        let prepared = generations[1].remove(&hash)?;
        drop(generations);
        self.insert(hash, &prepared);
        Some(prepared)
    }

    fn insert(&self, hash: u64, prepared: &Arc<Prepared>) {
        let mut generations = self.0.lock();
        let [young, old] = &mut *generations;
        let retired =
            (young.len() >= GENERATION).then(|| std::mem::replace(old, std::mem::take(young)));
        young.insert(hash, prepared.clone());
        drop(generations);
        drop(retired);
    }
}

impl Device {
    /// Asks the custom op, if there is one, and then the backend, for a kernel.
    pub(crate) fn prepare<'a>(
        &self,
        op: &Op,
        inputs: impl Iterator<Item = (DType, &'a Layout)> + Clone,
        outputs: &[Operand],
        custom: Option<&dyn CustomOp>,
    ) -> Result<Arc<Prepared>> {
        let mut hasher = FxHasher::default();
        (op, outputs).hash(&mut hasher);
        inputs.clone().for_each(|input| input.hash(&mut hasher));
        let hash = hasher.finish();

        if let Some(known) = self.0.kernels.get(hash)
            && known.key.op == *op
            && known.key.outputs == outputs
            && known.key.inputs.len() == inputs.clone().count()
            && known
                .key
                .inputs
                .iter()
                .zip(inputs.clone())
                .all(|(it, new)| (it.dtype, &it.layout) == new)
        {
            return Ok(known);
        }
        let inputs = inputs.map(|(dtype, layout)| Operand::new(dtype, layout.clone())).collect();
        let prepared = self.ask(Request::new(op.clone(), inputs, outputs.to_vec()), custom)?;
        self.0.kernels.insert(hash, &prepared);
        Ok(prepared)
    }

    /// Launches a kernel, and again after trimming if it had no room for its scratch memory.
    ///
    /// # Safety
    /// As for [`Kernel::launch`].
    #[inline]
    pub(crate) unsafe fn launch(&self, kernel: &dyn Kernel, launch: &Launch<'_>) -> Result<()> {
        self.count(Route::Native, 1);
        // SAFETY: the caller's duties are the same.
        let attempt = || self.watch(unsafe { kernel.launch(launch) });
        // Some of these updates may have been applied already.
        let accumulates = || matches!(launch.request().op, Op::Scatter { combine: Some(_), .. });
        match attempt() {
            Err(Error::OutOfMemory { .. }) if !accumulates() => {
                self.trim();
                attempt()
            }
            result => result,
        }
    }

    fn ask(&self, key: Request, custom: Option<&dyn CustomOp>) -> Result<Arc<Prepared>> {
        let (backend, request) = (&*self.0.backend, merged(&key));
        let offer = match custom.map(|op| op.kernel(backend, &request)).transpose()? {
            Some(CustomOffer(offer @ Offer::Kernel(_))) => offer,
            _ => self.watch(backend.prepare(&request))?,
        };
        let kernel = match offer {
            Offer::Kernel(kernel) => Ok(kernel),
            Offer::Declined(reason) => Err(reason),
            _ => Err("its answer is unknown to this runtime".into()),
        };
        Ok(Arc::new(Prepared { key, request, kernel }))
    }
}
