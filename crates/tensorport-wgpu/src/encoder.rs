//! One submission's commands: copies and compute passes in turn, each ended by any breadcrumb.

use crate::breadcrumbs::{Breadcrumbs, SUM_BYTES};
use wgpu::{Buffer, CommandBuffer, CommandEncoder, ComputePass};

pub(crate) struct Encoder<'a> {
    pass: Option<ComputePass<'static>>,
    raw: CommandEncoder,
    breadcrumbs: Option<&'a mut Breadcrumbs>,
}

impl<'a> Encoder<'a> {
    pub fn new(device: &wgpu::Device, breadcrumbs: Option<&'a mut Breadcrumbs>) -> Self {
        let descriptor = wgpu::CommandEncoderDescriptor {
            label: Some("tensorport"),
        };
        Self {
            pass: None,
            raw: device.create_command_encoder(&descriptor),
            breadcrumbs,
        }
    }

    /// Where a dispatch goes. Those that follow one another share a pass.
    pub fn pass(&mut self) -> &mut ComputePass<'static> {
        self.pass.get_or_insert_with(|| {
            if let Some(breadcrumbs) = &self.breadcrumbs {
                breadcrumbs.end_copies(&mut self.raw);
            }
            self.raw
                .begin_compute_pass(&Default::default())
                .forget_lifetime()
        })
    }

    /// Where a copy goes.
    pub fn copies(&mut self) -> &mut CommandEncoder {
        if let (Some(mut pass), Some(breadcrumbs)) = (self.pass.take(), &mut self.breadcrumbs) {
            breadcrumbs.end_pass(&mut pass);
        }
        &mut self.raw
    }

    /// With breadcrumbs, their sum goes to the end of any `staging` buffer.
    pub fn finish(mut self, staging: Option<&Buffer>) -> CommandBuffer {
        if self.breadcrumbs.is_some() {
            // Only a pass can vouch for the writes and the copies before it.
            self.pass();
        }
        self.copies();
        if let (Some(breadcrumbs), Some(staging)) = (self.breadcrumbs, staging) {
            breadcrumbs.copy_sum(&mut self.raw, staging, staging.size() - SUM_BYTES);
        }
        self.raw.finish()
    }
}
