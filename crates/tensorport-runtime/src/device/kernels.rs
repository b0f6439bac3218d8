//! The bounded cache of a backend's answers to requests.

use super::{Device, Route};
use crate::{DType, Error, Layout, Result};
use lru::LruCache;
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHasher};
use std::hash::{Hash, Hasher};
use std::num::NonZero;
use std::sync::Arc;
use tensorport_core::{Backend, Buffer, Kernel, Launch, Offer, Op, Operand, Request};

/// The cache holds at most this many answers, and drops the one unused for longest.
const MOST_ANSWERS: NonZero<usize> = NonZero::new(8192).unwrap();

/// Offers a custom op's kernel for a request, before the backend is asked.
pub(crate) trait KernelSource {
    fn offer(&self, backend: &dyn Backend, request: &Request) -> Result<Offer>;
}

/// A backend's answer to one request.
pub(crate) struct Prepared {
    /// The request as the caller made it.
    pub(crate) key: Request,
    /// The request as the plugin saw it, with its axes merged.
    pub(crate) request: Request,
    /// The kernel, or the reason why there is none.
    pub(crate) kernel: Result<Arc<dyn Kernel>, String>,
}

/// Answers by the hash of their requests.
pub(super) struct KernelCache(Mutex<LruCache<u64, Arc<Prepared>, FxBuildHasher>>);

impl Default for KernelCache {
    fn default() -> Self {
        // This way it takes no memory until it fills.
        let mut answers = LruCache::unbounded_with_hasher(FxBuildHasher);
        answers.resize(MOST_ANSWERS);
        Self(Mutex::new(answers))
    }
}

impl KernelCache {
    fn get(&self, hash: u64) -> Option<Arc<Prepared>> {
        self.0.lock().get(&hash).cloned()
    }

    fn insert(&self, hash: u64, prepared: &Arc<Prepared>) {
        // A kernel may take a while to drop, so that happens after the lock is released.
        let _evicted = self.0.lock().push(hash, prepared.clone());
    }
}

impl Device {
    /// Asks the custom op, if there is one, and then the backend, for a kernel.
    pub(crate) fn prepare<'a>(
        &self,
        op: &Op,
        inputs: impl Iterator<Item = (DType, &'a Layout)> + Clone,
        outputs: &[Operand],
        custom: Option<&dyn KernelSource>,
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

    /// Asks for a kernel that copies the elements at `from` in one buffer to `to` in another.
    pub(crate) fn prepare_copy(
        &self,
        dtype: DType,
        from: &Layout,
        to: &Layout,
    ) -> Result<Arc<Prepared>> {
        let outputs = [Operand::new(dtype, to.clone())];
        self.prepare(&Op::Copy, [(dtype, from)].into_iter(), &outputs, None)
    }

    /// Launches what [`prepare_copy`](Self::prepare_copy) gave.
    ///
    /// # Safety
    /// The buffers differ and hold its layouts, and no other thread uses `to`.
    pub(crate) unsafe fn copy(&self, copy: &Prepared, from: &Buffer, to: &Buffer) -> Result<()> {
        let declined = |reason| Error::backend(self, format!("it declined a copy: {reason}"));
        let kernel = copy.kernel.as_ref().map_err(declined)?;
        // SAFETY: the caller's duties are the same.
        unsafe { self.launch(&**kernel, &Launch::new(&copy.request, &[from], &[to])) }
    }

    /// Launches a kernel, and again after trimming if the plugin had no room for something.
    ///
    /// # Safety
    /// As for [`Kernel::launch`].
    #[inline(always)]
    pub(crate) unsafe fn launch(&self, kernel: &dyn Kernel, launch: &Launch<'_>) -> Result<()> {
        self.count(Route::Native, 1);
        if kernel.scratch(launch.is_packed()).is_empty() && !accumulates(launch) {
            // SAFETY: the caller's duties are the same.
            return self.or_trim(|| unsafe { kernel.launch(launch) });
        }
        // SAFETY: the caller's duties are the same.
        unsafe { self.launch_with_scratch(kernel, launch) }
    }

    /// # Safety
    /// As for [`Kernel::launch`].
    unsafe fn launch_with_scratch(&self, kernel: &dyn Kernel, launch: &Launch<'_>) -> Result<()> {
        let scratch = self.allocate_scratch(kernel.scratch(launch.is_packed()))?;
        // SAFETY: the caller's duties are the same, and the scratch memory is this call's alone.
        let queue = || unsafe { kernel.launch(&launch.with_scratch(scratch.buffers())) };
        if accumulates(launch) {
            // It cannot be tried again, so all that takes memory comes first.
            self.or_trim(|| kernel.compile())?;
            return self.watch(queue());
        }
        self.or_trim(queue)
    }

    #[inline(always)]
    fn or_trim(&self, attempt: impl Fn() -> Result<()>) -> Result<()> {
        match attempt() {
            Ok(()) => Ok(()),
            Err(Error::OutOfMemory { .. }) => {
                self.trim();
                self.watch(attempt())
            }
            failed => self.watch(failed),
        }
    }

    fn ask(&self, key: Request, custom: Option<&dyn KernelSource>) -> Result<Arc<Prepared>> {
        let (backend, request) = (&*self.0.backend, key.merged());
        let offer = match custom.map(|op| op.offer(backend, &request)).transpose()? {
            Some(offer @ Offer::Kernel(_)) => offer,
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

/// Whether a second launch could apply some of its updates twice.
#[inline]
fn accumulates(launch: &Launch<'_>) -> bool {
    matches!(launch.request().op, Op::Scatter { combine: Some(_), .. })
}
