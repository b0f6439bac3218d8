//! Has kernels do their slow work before their first launch, on all cores.

use crate::Result;
use parking_lot::Mutex;
use std::sync::{Arc, LazyLock};
use std::thread::{self, Scope};
use tensorport_core::Kernel;

pub(super) fn precompile<'a>(kernels: impl Iterator<Item = &'a Arc<dyn Kernel>>) -> Result<()> {
    let mut seen = rustc_hash::FxHashSet::default();
    let is_due = |it: &&Arc<dyn Kernel>| seen.insert(Arc::as_ptr(it).addr()) && !it.is_compiled();
    let queue = Mutex::new(Vec::from_iter(kernels.filter(is_due)));
    // Where threads cannot be counted, as in a browser, there are none.
    static CORES: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    match *CORES {
        1 => drain(&queue),
        cores => thread::scope(|scope| share(scope, &queue, cores - 1)),
    }
}

type Queue<'a> = Mutex<Vec<&'a Arc<dyn Kernel>>>;

/// Each thread starts the next only if work is left.
fn share<'a>(scope: &'a Scope<'a, '_>, queue: &'a Queue<'_>, helpers: usize) -> Result<()> {
    let spawn = || {
        let builder = thread::Builder::new().stack_size(8 << 20);
        builder
            .spawn_scoped(scope, move || share(scope, queue, helpers - 1))
            .ok()
    };
    let is_needed = helpers > 0 && queue.lock().len() > 1;
    let (helper, own) = (is_needed.then(spawn).flatten(), drain(queue));
    let joined = helper.map(|it| {
        it.join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    own.and(joined.unwrap_or(Ok(())))
}

fn drain(queue: &Queue<'_>) -> Result<()> {
    std::iter::from_fn(|| queue.lock().pop()).try_for_each(|kernel| kernel.compile())
}
