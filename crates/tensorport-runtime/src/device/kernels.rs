//! Asking a backend for kernels, and launching them.

use super::{Device, FormulaId, Prepared, Route, Scratch};
use crate::{DType, Error, Layout, Result};
use rustc_hash::FxHasher;
use std::hash::{Hash, Hasher};
use std::iter::zip;
use std::sync::Arc;
use tensorport_core::{Backend, Buffer, Kernel, Launch, Offer, Op, Operand, Request};

/// More elements than any device holds.
const VAST: u64 = 1 << 40;

/// Offers a custom op's kernel for a request, before the backend is asked.
pub(crate) trait KernelSource {
    fn offer(&self, backend: &dyn Backend, request: &Request) -> Result<Offer>;
}

impl Device {
    /// Asks the custom op, if there is one, and then the backend, for a kernel.
    pub(crate) fn prepare<'a>(
        &self,
        op: &Op,
        inputs: impl ExactSizeIterator<Item = (DType, &'a Layout)> + Clone,
        outputs: &[Operand],
        custom: Option<&dyn KernelSource>,
    ) -> Result<Arc<Prepared>> {
        let is_it =
            |it: &Prepared| it.formula.is_none() && it.key.op == *op && it.key.outputs == outputs;
        let name = (op, fingerprint(outputs[0].dtype, &outputs[0].layout));
        self.cached(name, is_it, inputs, |inputs| {
            self.ask(
                None,
                Request::new(op.clone(), inputs, outputs.to_vec()),
                custom,
            )
        })
    }

    /// Asks for a formula's kernel. Only the first time does `describe` give its map and its output.
    #[inline(always)]
    pub(crate) fn prepare_formula<'a>(
        &self,
        formula: FormulaId,
        inputs: impl ExactSizeIterator<Item = (DType, &'a Layout)> + Clone,
        describe: impl FnOnce() -> Result<(Op, Operand)>,
    ) -> Result<Arc<Prepared>> {
        self.cached(
            formula,
            |it| it.formula == Some(formula),
            inputs,
            |inputs| {
                let (op, output) = describe()?;
                self.ask(Some(formula), Request::new(op, inputs, vec![output]), None)
            },
        )
    }

    /// The answer for `name` and `inputs`, from the cache or else from `ask`.
    #[inline(always)]
    fn cached<'a>(
        &self,
        name: impl Hash,
        has_name: impl FnOnce(&Prepared) -> bool,
        inputs: impl ExactSizeIterator<Item = (DType, &'a Layout)> + Clone,
        ask: impl FnOnce(Vec<Operand>) -> Result<Arc<Prepared>>,
    ) -> Result<Arc<Prepared>> {
        let mut hasher = FxHasher::default();
        name.hash(&mut hasher);
        for (dtype, layout) in inputs.clone() {
            hasher.write_u64(fingerprint(dtype, layout));
        }
        let hash = hasher.finish();

        if let Some(known) = self.0.kernels.get(hash)
            && has_name(&known)
            && known.key.inputs.len() == inputs.len()
            && zip(&known.key.inputs, inputs.clone()).all(|(it, new)| (it.dtype, &it.layout) == new)
        {
            return Ok(known);
        }
        let prepared = ask(inputs
            .map(|(dtype, it)| Operand::new(dtype, it.clone()))
            .collect())?;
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
        // SAFETY: the kernel was prepared for this request, and the caller promised that the two
        // buffers differ, hold its layouts, and that `to` is this thread's.
        unsafe { self.launch(&**kernel, &Launch::new(&copy.request, &[from], &[to])) }
    }

    /// Launches a kernel, and again after trimming if the plugin had no room for something.
    ///
    /// # Safety
    /// `launch` suits `kernel`, as [`Kernel::launch`] demands.
    #[inline(always)]
    pub(crate) unsafe fn launch(&self, kernel: &dyn Kernel, launch: &Launch<'_>) -> Result<()> {
        self.count(Route::Native, 1);
        if kernel.scratch(launch.is_packed()).is_empty() && !accumulates(launch) {
            // SAFETY: the caller promised that `launch` suits the kernel, which needs no scratch.
            return self.or_trim(|| unsafe { kernel.launch(launch) });
        }
        // SAFETY: the caller promised that `launch` suits the kernel.
        unsafe { self.launch_with_scratch(kernel, launch) }
    }

    /// # Safety
    /// `launch` suits `kernel`, as [`Kernel::launch`] demands.
    unsafe fn launch_with_scratch(&self, kernel: &dyn Kernel, launch: &Launch<'_>) -> Result<()> {
        let own;
        let scratch = match launch.scratch() {
            [] => {
                let sizes = kernel.scratch(launch.is_packed());
                own = Scratch::new(sizes, |dtype, len| self.allocate(dtype, len))?;
                own.buffers()
            }
            lent => lent,
        };
        // SAFETY: the caller promised that `launch` suits the kernel, and the scratch buffers are
        // as large as it asked for and this call's alone.
        let queue = || unsafe { kernel.launch(&launch.with_scratch(scratch)) };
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

    #[cold]
    fn ask(
        &self,
        formula: Option<FormulaId>,
        key: Request,
        custom: Option<&dyn KernelSource>,
    ) -> Result<Arc<Prepared>> {
        if key.operands().any(|operand| operand.layout.numel() == 0) {
            let (request, kernel) = (key.clone(), Err("plugins take no empty operand".into()));
            return Ok(Arc::new(Prepared {
                formula,
                key,
                request,
                kernel,
            }));
        }
        expect_bounded_work(&key)?;
        let mut request = key.clone();
        if let Op::Map(_) = key.op {
            for input in &mut request.inputs {
                input.layout = input.layout.broadcast_to(key.outputs[0].layout.shape())?;
            }
        }
        let (backend, request) = (&*self.0.backend, request.merged());
        let offer = match custom.map(|op| op.offer(backend, &request)).transpose()? {
            Some(offer @ Offer::Kernel(_)) => offer,
            _ => self.watch(backend.prepare(&request))?,
        };
        let kernel = match offer {
            Offer::Kernel(kernel) => Ok(kernel),
            Offer::Declined(reason) => Err(reason),
            _ => Err("its answer is unknown to this runtime".into()),
        };
        Ok(Arc::new(Prepared {
            formula,
            key,
            request,
            kernel,
        }))
    }
}

/// A hash with one multiplication for each axis, a third of what `Hash` takes.
#[inline(always)]
fn fingerprint(dtype: DType, layout: &Layout) -> u64 {
    let start = (layout.offset() as u64) << 8 | dtype as u64;
    zip(layout.shape(), layout.strides()).fold(start, |hash, (&size, &stride)| {
        (hash.wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(23) ^ size as u64)
            .wrapping_add((stride as u64) << 32)
    })
}

/// Memory bounds the work of an op, except where it reduces a broadcast input.
fn expect_bounded_work(request: &Request) -> Result<()> {
    let Some(vast) = request
        .inputs
        .iter()
        .find(|it| it.layout.numel() as u64 >= VAST)
    else {
        return Ok(());
    };
    let needs_the_memory = request
        .operands()
        .any(|it| it.layout.span().len() as u64 >= VAST);
    if needs_the_memory || matches!(request.op, Op::Gather { .. }) {
        return Ok(());
    }
    let reason = format!(
        "`{}` would read {VAST} or more broadcast elements",
        request.op.name()
    );
    Err(Error::invalid_shape(
        "dispatch",
        vast.layout.shape(),
        reason,
    ))
}

/// Whether a second launch could apply some of its updates twice.
#[inline]
fn accumulates(launch: &Launch<'_>) -> bool {
    matches!(
        launch.request().op,
        Op::Scatter {
            combine: Some(_),
            ..
        }
    )
}
