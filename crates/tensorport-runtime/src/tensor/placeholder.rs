//! Tensors that stand for values to come, and whoever records the ops on them.

use super::Tensor;
use crate::{DType, Device, Dim, Error, Result};
use std::any::Any;
use std::cell::RefCell;
use std::sync::Arc;
use tensorport_core::graph::ValueId;

const FINISHED: &str = "this tensor is a placeholder from a trace that has ended; \
    return it from the compiled function to get its value";

thread_local! {
    static CURRENT: RefCell<Option<Arc<dyn Recorder>>> = const { RefCell::new(None) };
}

/// Takes down ops instead of running them. Tracing records logical ops, and lowering kernels.
pub(crate) trait Recorder: Any + Send + Sync {
    fn is_finished(&self) -> bool;

    /// Notes that what is recorded from now on may hold only for the present size of `dim`.
    fn specialize(&self, _dim: &Dim) {}

    /// [`specialize`](Self::specialize), for every symbol.
    fn specialize_all(&self) {}
}

/// The storage of a tensor that has a fact but no values yet.
pub(crate) struct Placeholder {
    pub(crate) recorder: Arc<dyn Recorder>,
    pub(crate) value: ValueId,
    pub(crate) device: Device,
    pub(crate) dtype: DType,
    /// Empty unless one has a symbol. The tensor's layout then has the example sizes.
    pub(crate) symbolic_dims: Box<[Dim]>,
}

impl Placeholder {
    pub(crate) const FINISHED: Error = Error::Trace {
        op: "compile",
        reason: FINISHED,
    };

    pub(crate) fn why_unreadable(&self) -> &'static str {
        match self.recorder.is_finished() {
            true => FINISHED,
            false => {
                "a traced tensor has no values yet; read the compiled function's results instead"
            }
        }
    }

    /// The value that it stands for, which must be one of `recorder`'s.
    pub(crate) fn value_in(&self, recorder: &dyn Recorder) -> Result<ValueId> {
        let reason = "this tensor is a placeholder from another trace";
        match std::ptr::addr_eq(&*self.recorder, recorder) {
            true => Ok(self.value),
            false => Err(Error::Trace {
                op: "compile",
                reason,
            }),
        }
    }
}

/// Whether this thread is recording.
#[inline(always)]
pub(crate) fn is_recording() -> bool {
    CURRENT
        .try_with(|current| current.borrow().is_some())
        .unwrap_or(false)
}

fn current() -> Option<Arc<dyn Recorder>> {
    CURRENT.try_with(|current| current.borrow().clone()).ok()?
}

/// This thread's recorder, if it is an `R`.
pub(crate) fn current_recorder<R: Recorder>() -> Option<Arc<R>> {
    downcast(&current()?)
}

/// Ties this thread's trace, if it has one, to the present size of every symbol.
pub(crate) fn specialize_all() {
    current().inspect(|recorder| recorder.specialize_all());
}

/// The `R` in which an op on `operands` belongs, if it is not to run at once.
#[inline(always)]
pub(crate) fn recorder_of<'a, R: Recorder>(
    operands: impl IntoIterator<Item = &'a Tensor, IntoIter: Clone>,
) -> Option<Arc<R>> {
    let mut operands = operands.into_iter();
    for operand in operands.clone() {
        if let Some(placeholder) = operand.placeholder() {
            return downcast(&placeholder.recorder);
        }
    }
    // Somebody else may write it between calls, so nothing made from it is constant.
    (is_recording() && operands.any(Tensor::is_shared)).then(current_recorder)?
}

fn downcast<R: Recorder>(recorder: &Arc<dyn Recorder>) -> Option<Arc<R>> {
    let is_it = (&**recorder as &dyn Any).is::<R>();
    is_it
        .then(|| recorder.clone() as Arc<dyn Any + Send + Sync>)?
        .downcast()
        .ok()
}

/// Runs `body` with `recorder` as this thread's.
pub(crate) fn recording<T>(recorder: Option<Arc<dyn Recorder>>, body: impl FnOnce() -> T) -> T {
    struct Restore(Option<Arc<dyn Recorder>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.set(self.0.take());
        }
    }
    let _restore = Restore(CURRENT.replace(recorder));
    body()
}

/// Runs `body` as if this thread were tracing nothing, so that its random draws happen once and
/// the compiled functions that it calls run their own plans.
pub fn untraced<T>(body: impl FnOnce() -> T) -> T {
    recording(None, body)
}
