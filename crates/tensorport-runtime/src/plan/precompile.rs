//! Has kernels do their slow work before their first launch, on all cores.

use crate::Result;
use parking_lot::Mutex;
use std::sync::{Arc, LazyLock};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};
use tensorport_core::Kernel;

/// Longer than it takes to find that a plan's kernels are all compiled, and shorter than compiling one.
const PATIENCE: Duration = Duration::from_millis(5);

/// Starting threads takes a tenth of a plan's time, so if the work `is_likely_done`, none is started
/// until it turns out not to be.
pub(crate) fn precompile<'a>(
    kernels: impl Iterator<Item = &'a Arc<dyn Kernel>>,
    is_likely_done: bool,
) -> Result<()> {
    let mut seen = rustc_hash::FxHashSet::default();
    let mut kernels = Vec::from_iter(kernels.filter(|it| seen.insert(Arc::as_ptr(it).addr())));
    // Where threads cannot be counted, as in a browser, there are none.
    static CORES: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    if *CORES == 1 {
        return drain(&Mutex::new(kernels));
    }
    let start = Instant::now();
    while is_likely_done && start.elapsed() < PATIENCE {
        let Some(kernel) = kernels.pop() else {
            return Ok(());
        };
        kernel.compile()?;
    }
    let queue = Mutex::new(kernels);
    thread::scope(|scope| share(scope, &queue, *CORES - 1))
}

type Queue<'a> = Mutex<Vec<&'a Arc<dyn Kernel>>>;

/// Each thread starts the next only if work is left, so kernels that are compiled already cost one.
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
