//! Lets a thread repeat an element-wise op without working out its program and layouts again.

use super::dispatch::Call;
use crate::args::Arg;
use crate::device::Prepared;
use crate::formula::Formula;
use crate::tensor::{Memory, Storage, is_recording};
use crate::{DType, Device, Result, Scalar, Tensor};
use rustc_hash::FxHasher;
use std::cell::RefCell;
use std::hash::Hasher;
use std::sync::{Arc, Weak};
use tensorport_core::{Kernel, Launch};

const SLOTS: usize = 128;
const MOST_ARGS: usize = 3;
const MOST_WORDS: usize = 32;

thread_local! {
    /// By the hash of their words. They are weak, so that they keep no device open.
    static KNOWN: RefCell<[(Vec<usize>, Weak<Prepared>); SLOTS]> =
        const { RefCell::new([const { (Vec::new(), Weak::new()) }; SLOTS]) };
}

/// An element-wise op on tensors that exist, and have no late error to pass on.
pub(crate) struct Shortcut<'a> {
    /// All that decides its kernel.
    words: [usize; MOST_WORDS],
    len: usize,
    hasher: FxHasher,
    device: &'a Device,
    inputs: [&'a Memory; MOST_ARGS],
    input_count: usize,
    scalars: [Scalar; MOST_ARGS],
    scalar_count: usize,
}

impl<'a> Shortcut<'a> {
    /// Runs the op if this thread has before. If not, `slowly` does, and may [`learn`](Self::learn).
    #[inline]
    pub(crate) fn run(
        formula: Formula,
        args: &[Arg<'a>],
        dtype: DType,
        slowly: impl FnOnce(Option<&Self>) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let Some(Arg::Tensor(first)) = args.first() else { return slowly(None) };
        let Storage::Real(memory) = &*first.storage else { return slowly(None) };
        let mut this = Self {
            words: [0; MOST_WORDS],
            len: 0,
            hasher: FxHasher::default(),
            device: first.device(),
            inputs: [memory; MOST_ARGS],
            input_count: 0,
            scalars: [Scalar::from(false); MOST_ARGS],
            scalar_count: 0,
        };
        if is_recording() || this.describe(formula, args, dtype).is_none() {
            return slowly(None);
        }
        match this.recall().as_deref() {
            Some(prepared @ Prepared { kernel: Ok(kernel), .. }) => {
                this.launch(&**kernel, prepared)
            }
            Some(_) => slowly(None),
            None => slowly(Some(&this)),
        }
    }

    #[inline]
    fn describe(&mut self, formula: Formula, args: &[Arg<'a>], dtype: DType) -> Option<()> {
        self.push([formula as usize, dtype as usize, self.device.id()])?;
        for arg in args {
            match *arg {
                Arg::Scalar(scalar) => {
                    *self.scalars.get_mut(self.scalar_count)? = scalar;
                    self.scalar_count += 1;
                    self.push([scalar.dtype() as usize])?;
                }
                Arg::Tensor(Tensor { storage, layout }) => {
                    let Storage::Real(memory) = &**storage else { return None };
                    if memory.contents.device() != self.device || !memory.faults.is_clear() {
                        return None;
                    }
                    *self.inputs.get_mut(self.input_count)? = memory;
                    self.input_count += 1;
                    let kind = (1 + layout.rank()) << 8 | memory.contents.dtype() as usize;
                    self.push([kind, layout.offset()])?;
                    for (&size, &stride) in layout.shape().iter().zip(layout.strides()) {
                        self.push([size, stride as usize])?;
                    }
                }
            }
        }
        Some(())
    }

    #[inline]
    fn push<const N: usize>(&mut self, words: [usize; N]) -> Option<()> {
        *self.words.get_mut(self.len..)?.first_chunk_mut()? = words;
        self.len += N;
        words.into_iter().for_each(|word| self.hasher.write_usize(word));
        Some(())
    }

    fn slot(&self) -> usize {
        self.hasher.finish() as usize % SLOTS
    }

    #[inline]
    fn recall(&self) -> Option<Arc<Prepared>> {
        let find = |known: &RefCell<[(Vec<usize>, Weak<Prepared>); SLOTS]>| {
            let (words, prepared) = &known.borrow()[self.slot()];
            (words[..] == self.words[..self.len]).then(|| prepared.upgrade())?
        };
        KNOWN.try_with(find).ok()?
    }

    /// Remembers that the op comes down to `call`.
    pub(crate) fn learn(&self, call: &Call<'_>) -> Result<()> {
        if call.has_empty_operand() {
            return Ok(());
        }
        let prepared = Arc::downgrade(&call.prepare_own()?);
        // This fails only while the thread exits.
        let _ = KNOWN.try_with(|known| {
            known.borrow_mut()[self.slot()] = (self.words[..self.len].to_vec(), prepared);
        });
        Ok(())
    }

    #[inline]
    fn launch(&self, kernel: &dyn Kernel, prepared: &Prepared) -> Result<Tensor> {
        let output = &prepared.key.outputs[0];
        let allocation = self.device.allocate(output.dtype, output.layout.numel())?;
        let outputs = [allocation.buffer()];
        let [first, second, third] = self.inputs;
        let (first, second, third) = (first.plain()?, second.plain()?, third.plain()?);
        let inputs = [first.buffer(), second.buffer(), third.buffer()];
        let launch = Launch::new(&prepared.request, &inputs[..self.input_count], &outputs);
        let launch = launch.with_scalars(&self.scalars[..self.scalar_count]);
        // SAFETY: the kernel was prepared for these dtypes and layouts, and the output is new.
        unsafe { self.device.launch(kernel, &launch)? };
        Ok(Tensor::new(Storage::Real(Memory::new(allocation)), output.layout.clone()))
    }
}
