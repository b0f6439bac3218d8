//! What happens when a plugin declines an op.

use super::dispatch::Call;
use super::recorder::Lowering;
use crate::device::Route;
use crate::tensor::Tensors;
use crate::{Device, Error, Layout, Result, Tensor};
use log::Level;
use std::cell::Cell;

impl Call<'_> {
    #[cold]
    pub(super) fn fall_back(&self, mut target: Option<Tensor>, reason: &str) -> Result<Tensors> {
        // Smaller steps would each cross to the host, so the whole op goes there at once.
        let mut dtypes = self
            .inputs
            .iter()
            .map(|it| it.dtype())
            .chain(self.outputs.iter().map(|it| it.dtype));
        let info = self.device.info();
        if (info.graphs_only || dtypes.any(|dtype| info.host_dtypes.contains(&dtype)))
            && self.custom.is_none()
        {
            return self.on_host(target, reason);
        }
        // One copy and the plugin's own kernel beat the many passes of a decomposition.
        if !self.op.is_primitive() && !self.is_accepted_when_dense()? {
            return self.decomposed();
        }
        match self.simplified(&mut target)? {
            Some(results) => {
                self.device.count(Route::Simplified, 1);
                Ok(results)
            }
            None => self.on_host(target, reason),
        }
    }

    fn is_accepted_when_dense(&self) -> Result<bool> {
        // A copy of a broadcast operand could be far larger than anything the decomposition makes.
        let largest_output = self
            .outputs
            .iter()
            .map(|output| output.layout.numel())
            .max();
        let grows = |input: &&Tensor| {
            input.numel() > input.layout.span().len().max(largest_output.unwrap_or(0))
        };
        if self.inputs.iter().all(|input| input.layout.is_dense()) || self.inputs.iter().any(grows)
        {
            return Ok(false);
        }
        let layouts: Vec<_> = self
            .inputs
            .iter()
            .map(|input| Layout::dense(input.shape()))
            .collect::<Result<_>>()?;
        Ok(self
            .prepare(self.inputs.iter().map(|it| it.dtype()).zip(&layouts))?
            .kernel
            .is_ok())
    }

    pub(super) fn decomposed(&self) -> Result<Tensors> {
        self.device.count(Route::Decomposed, 1);
        let results = self.decompose()?;
        let fits = results.len() == self.outputs.len()
            && results.iter().zip(self.outputs).all(|(result, output)| {
                (result.shape(), result.dtype(), result.device())
                    == (output.layout.shape(), output.dtype, self.device)
            });
        if !fits {
            let reason = format!(
                "`{}` gave {results:?}, which is not what it declared",
                self.op.name()
            );
            return Err(Error::invalid_argument("decomposition", reason));
        }
        results.iter().map(Tensor::dense).collect()
    }

    fn on_host(&self, target: Option<Tensor>, reason: &str) -> Result<Tensors> {
        thread_local! {
            /// Set while the host runs an op, so that two hosts cannot pass it back and forth.
            static HOSTING: Cell<bool> = const { Cell::new(false) };
        }
        let op = format!(
            "{} of {}",
            self.op.name(),
            self.inputs
                .first()
                .map_or(self.outputs[0].dtype, |it| it.dtype())
        );
        let refuse = |why: &str| Error::Unsupported {
            op: op.clone(),
            device: self.device.to_string(),
            reason: format!("{reason}; {why}"),
        };
        let lowering = Lowering::of(self.inputs.iter().copied().chain(&target));
        // Loading a model takes a few eager ops, which such a device has no other way to run.
        let is_expected = self.device.info().graphs_only && lowering.is_none();
        if self.device.is_strict() && !is_expected {
            return Err(refuse("strict mode forbids running it on the host"));
        }
        if cfg!(target_family = "wasm") {
            return Err(refuse("a browser cannot wait to run it on the host"));
        }
        let host = self.device.host().filter(|_| !HOSTING.get());
        let host =
            host.ok_or_else(|| refuse("no CPU plugin is linked that could run it instead"))?;

        let reason = format!("{op}: {reason}");
        let level = if is_expected {
            Level::Info
        } else {
            Level::Warn
        };
        HOSTING.set(true);
        let results = match lowering {
            Some(lowering) => lowering.hosted(self.device, reason, || self.moved_to(&host, target)),
            None => self
                .moved_to(&host, target)
                .inspect(|_| self.device.count_host(&reason, level)),
        };
        HOSTING.set(false);
        results
    }

    fn moved_to(&self, host: &Device, target: Option<Tensor>) -> Result<Tensors> {
        let run = |target| self.run_with(host, |input| input.move_span(host), target);
        let Some(target) = target else {
            return run(None)?
                .iter()
                .map(|result| result.move_span(self.device))
                .collect();
        };
        // From position 0, so that the part to update lies where it did.
        let whole = target.view(Layout::dense(&[target.layout.span().end])?);
        let updated = run(Some(whole.move_span(host)?))?[0].move_span(self.device)?;
        Ok([updated.view(target.layout)].into())
    }
}
