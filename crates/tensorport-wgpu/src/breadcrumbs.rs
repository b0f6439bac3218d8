//! Proof that all submitted work ran, for Metal: wgpu reports a command buffer that Metal has killed
//! as completed.
//!
//! A submission is several of Metal's command buffers: one for the queue's writes, one for each
//! compute pass, and one for the copies before each pass. Each is made a link in one chain:
//!
//! 1. The writes set `terms.serial` to the submission's number.
//! 2. The copies end by carrying `sum` over to `terms.carried`.
//! 3. The pass ends with a dispatch that adds the two terms into `sum`.
//!
//! After any link fails to run, `sum` stays behind the host's for good. Each read brings it along.

use crate::health::Health;
use crate::memory::Heap;
use tensorport_core::Result;
use wgpu::{Buffer, BufferUsages, CommandEncoder, ComputePass};

const SHADER: &str = "
    struct Terms { carried: u32, serial: u32 }
    @group(0) @binding(0) var<storage, read> terms: Terms;
    @group(0) @binding(1) var<storage, read_write> sum: u32;
    @compute @workgroup_size(1)
    fn breadcrumb() { sum = terms.carried + terms.serial; }";

/// The size of the sum, and of each term.
pub(crate) const SUM_BYTES: u64 = 4;

pub(crate) struct Breadcrumbs {
    pipeline: wgpu::ComputePipeline,
    buffers: wgpu::BindGroup,
    terms: Buffer,
    sum: Buffer,
    serial: u32,
    /// What `sum` holds when all that has been encoded has run.
    pub expected: u32,
}

impl Breadcrumbs {
    pub fn new(health: &Health, heap: &Heap) -> Result<Self> {
        let terms = heap.create(
            2 * SUM_BYTES,
            BufferUsages::STORAGE | BufferUsages::COPY_DST,
        )?;
        let sum = heap.create(SUM_BYTES, BufferUsages::STORAGE | BufferUsages::COPY_SRC)?;
        health.guard(0, |device| {
            let (label, source) = (Some("breadcrumb"), wgpu::ShaderSource::Wgsl(SHADER.into()));
            let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: None,
                module: &device
                    .create_shader_module(wgpu::ShaderModuleDescriptor { label, source }),
                entry_point: None,
                compilation_options: Default::default(),
                cache: None,
            });
            let entries = [(0, &terms), (1, &sum)].map(|(binding, buffer)| wgpu::BindGroupEntry {
                binding,
                resource: buffer.as_entire_binding(),
            });
            let layout = &pipeline.get_bind_group_layout(0);
            let buffers = device.create_bind_group(&wgpu::BindGroupDescriptor {
                label,
                layout,
                entries: &entries,
            });
            Self {
                pipeline,
                buffers,
                terms,
                sum,
                serial: 0,
                expected: 0,
            }
        })
    }

    pub fn end_writes(&mut self, queue: &wgpu::Queue) {
        self.serial = self.serial.wrapping_add(1);
        queue.write_buffer(&self.terms, SUM_BYTES, &self.serial.to_le_bytes());
    }

    pub fn end_copies(&self, encoder: &mut CommandEncoder) {
        self.copy_sum(encoder, &self.terms, 0);
    }

    pub fn end_pass(&mut self, pass: &mut ComputePass<'_>) {
        self.expected = self.expected.wrapping_add(self.serial);
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.buffers, &[]);
        pass.dispatch_workgroups(1, 1, 1);
    }

    pub fn copy_sum(&self, encoder: &mut CommandEncoder, target: &Buffer, offset: u64) {
        encoder.copy_buffer_to_buffer(&self.sum, 0, target, offset, SUM_BYTES);
    }
}

#[cfg(test)]
mod tests {
    use crate::driver::WgpuDriver;
    use std::any::Any;
    use tensorport_core::{DeviceOptions, Error, Result};
    use tensorport_gpu::GpuBackend;
    use tensorport_runtime::{Device, Tensor};

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Link {
        Writes,
        Copies,
        Pass,
    }

    /// Makes a submission of which one command buffer never runs, as when Metal kills it.
    fn kill(device: &Device, killed: Link) {
        let backend = (&**device.backend() as &dyn Any)
            .downcast_ref::<GpuBackend>()
            .unwrap();
        let queue = &backend.driver::<WgpuDriver>().unwrap().queue;
        queue.with_breadcrumbs(|breadcrumbs| {
            match killed {
                Link::Writes => breadcrumbs.serial += 1,
                _ => breadcrumbs.end_writes(&queue.raw),
            }
            let [mut copies, mut pass] = [(); 2].map(|()| {
                queue
                    .health
                    .device
                    .create_command_encoder(&Default::default())
            });
            breadcrumbs.end_copies(&mut copies);
            breadcrumbs.end_pass(&mut pass.begin_compute_pass(&Default::default()));
            let links = [(Link::Copies, copies), (Link::Pass, pass)].into_iter();
            queue.raw.submit(
                links
                    .filter(|(link, _)| *link != killed)
                    .map(|(_, it)| it.finish()),
            );
        });
    }

    #[test]
    fn any_killed_command_buffer_loses_the_device_at_the_next_read_or_sync() -> Result<()> {
        let checks: [fn(&Tensor) -> Result<()>; 3] = [
            |x| x.to_vec::<f32>().map(drop),
            |x| pollster::block_on(x.to_vec_async::<f32>()).map(drop),
            |x| x.device().sync(),
        ];
        let options = DeviceOptions::new().with("breadcrumbs", true);
        for killed in [Link::Writes, Link::Copies, Link::Pass] {
            for check in checks {
                let Some(device) = tensorport_conformance::open_or_skip("wgpu", &options) else {
                    return Ok(());
                };
                let x = Tensor::from_slice(&[1f32, 2.], [2], &device)?.neg()?;
                check(&x)?;
                kill(&device, killed);
                // Work that runs afterwards does not hide it.
                let later = (0..200).try_fold(x, |x, _| x.neg())?;
                let outcome = check(&later);
                assert!(
                    matches!(outcome, Err(Error::DeviceLost { .. })),
                    "{killed:?}: {outcome:?}"
                );
            }
        }
        Ok(())
    }
}
