//! One submission's commands: copies and compute passes in turn, each ended by any breadcrumb.

use crate::breadcrumbs::{Breadcrumbs, SUM_BYTES};
use wgpu::{Buffer, CommandBuffer, CommandEncoder, ComputePass, Device};

pub(crate) struct Encoder<'a> {
    device: &'a Device,
    pass: Option<ComputePass<'static>>,
    open: Option<CommandEncoder>,
    finished: Vec<CommandBuffer>,
    breadcrumbs: Option<&'a mut Breadcrumbs>,
}

impl<'a> Encoder<'a> {
    pub fn new(device: &'a Device, breadcrumbs: Option<&'a mut Breadcrumbs>) -> Self {
        Self {
            device,
            pass: None,
            open: None,
            finished: Vec::new(),
            breadcrumbs,
        }
    }

    /// Where a dispatch goes. Those that follow one another share a pass.
    pub fn pass(&mut self) -> &mut ComputePass<'static> {
        self.pass.get_or_insert_with(|| {
            let raw = self.open.get_or_insert_with(|| begin(self.device));
            if let Some(breadcrumbs) = &self.breadcrumbs {
                breadcrumbs.end_copies(raw);
            }
            raw.begin_compute_pass(&Default::default())
                .forget_lifetime()
        })
    }

    /// Where a copy goes.
    pub fn copies(&mut self) -> &mut CommandEncoder {
        self.end_pass();
        self.open.get_or_insert_with(|| begin(self.device))
    }

    /// Adds commands that are already encoded, and so leave no breadcrumbs.
    pub fn append(&mut self, encoded: Vec<CommandBuffer>) {
        self.close();
        self.finished.extend(encoded);
    }

    /// With breadcrumbs, their sum goes to the end of any `staging` buffer.
    pub fn finish(mut self, staging: Option<&Buffer>) -> Vec<CommandBuffer> {
        if self.breadcrumbs.is_some() {
            // Only a pass can vouch for the writes and the copies before it.
            self.pass();
            self.end_pass();
        }
        if let (Some(breadcrumbs), Some(staging)) = (self.breadcrumbs.take(), staging) {
            breadcrumbs.copy_sum(self.copies(), staging, staging.size() - SUM_BYTES);
        }
        self.close();
        self.finished
    }

    fn end_pass(&mut self) {
        if let (Some(mut pass), Some(breadcrumbs)) = (self.pass.take(), &mut self.breadcrumbs) {
            breadcrumbs.end_pass(&mut pass);
        }
    }

    fn close(&mut self) {
        self.end_pass();
        self.finished
            .extend(self.open.take().map(CommandEncoder::finish));
    }
}

fn begin(device: &Device) -> CommandEncoder {
    let label = Some("tensorport");
    device.create_command_encoder(&wgpu::CommandEncoderDescriptor { label })
}
