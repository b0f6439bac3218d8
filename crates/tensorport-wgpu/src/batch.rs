//! Work as data, which is encoded when it is submitted. wgpu's command buffers run only once, so
//! this is also the form that a recording keeps.

use crate::encoder::Encoder;
use crate::health::Health;
use crate::memory::{Heap, View};
use crate::pipeline::{self, Compiled, PARAMETER_WINDOW};
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::{ops::Range, sync::Arc};
use tensorport_core::Result;
use tensorport_gpu::Dispatch;
use wgpu::{BindGroup, Buffer, BufferUsages, CommandBuffer};

/// The coarsest alignment that a device may ask of a dynamic offset.
const PARAMETER_ALIGNMENT: usize = 256;

/// A buffer that holds a batch's [`data`](Batch::data) on the device.
pub(crate) struct DataBuffer {
    pub raw: Buffer,
    group: BindGroup,
}

impl DataBuffer {
    pub fn new(health: &Health, heap: &Heap, bytes: usize) -> Result<Self> {
        let usage = BufferUsages::UNIFORM | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let raw = heap.create(bytes as u64 + PARAMETER_WINDOW, usage)?;
        let size = wgpu::BufferSize::new(PARAMETER_WINDOW);
        let window = wgpu::BufferBinding {
            buffer: &raw,
            offset: 0,
            size,
        };
        let resource = wgpu::BindingResource::Buffer(window);
        let group = health.guard(0, |device| {
            device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout: &pipeline::parameter_layout(device),
                entries: &[wgpu::BindGroupEntry {
                    binding: 0,
                    resource,
                }],
            })
        })?;
        Ok(Self { raw, group })
    }
}

/// A batch whose data is on the device for good.
pub(crate) struct Recording {
    pub batch: Batch,
    data: DataBuffer,
    /// The next replay, if it was encoded while the device ran the last.
    next: Mutex<Option<Vec<CommandBuffer>>>,
}

impl Recording {
    pub fn new(batch: Batch, data: DataBuffer) -> Self {
        let next = Mutex::default();
        Self { batch, data, next }
    }

    fn encode(&self, encoder: &mut Encoder<'_>) {
        match self.next.lock().take() {
            Some(encoded) => encoder.append(encoded),
            None => self.batch.encode(encoder, &self.data),
        }
    }

    /// After a failure the next replay is encoded when it is submitted, which reports the cause.
    fn encode_next(&self, health: &Health) {
        let encode = |device: &_| {
            let mut encoder = Encoder::new(device, None);
            self.batch.encode(&mut encoder, &self.data);
            encoder.finish(None)
        };
        let mut next = self.next.lock();
        if next.is_none() {
            *next = health.guard(0, encode).ok();
        }
    }
}

enum Parameters {
    /// These of the batch's immediates.
    Immediate(Range<usize>),
    /// The batch's data from this offset on.
    Uniform(u32),
}

enum Command {
    Dispatch {
        pipeline: wgpu::ComputePipeline,
        buffers: BindGroup,
        parameters: Parameters,
        groups: [u32; 3],
    },
    /// Copies some bytes of a buffer, or with none of the batch's data, to a place in another.
    Copy {
        source: Option<Buffer>,
        bytes: Range<u64>,
        target: Buffer,
        offset: u64,
    },
    Replay(Arc<Recording>),
}

#[derive(Default)]
pub(crate) struct Batch {
    list: Vec<Command>,
    immediates: Vec<u32>,
    /// Parameters and small uploads, which go to the device in one write.
    pub data: Vec<u8>,
    /// How many dispatches and copies the list comes to.
    pub commands: usize,
    /// The sum of their [`Dispatch::work`].
    pub work: u64,
}

impl Batch {
    /// Whether the batch stays within `max_work` with `work` more. An empty one takes any amount.
    pub fn has_room(&self, work: u64, max_work: u64) -> bool {
        self.work == 0 || self.work.saturating_add(work) <= max_work
    }

    pub fn dispatch(&mut self, heap: &Heap, dispatch: &Dispatch<'_>) -> Result<()> {
        let mut views = SmallVec::<[_; 8]>::new();
        for binding in dispatch.bindings {
            // The portable kernels are told their sizes, and never ask for a binding's.
            views.push(View::new(binding.buffer, binding.offset, binding.size)?.extended());
        }
        let kernel = dispatch.pipeline.downcast()?;
        let buffers = heap.bind(kernel, &views)?;
        self.run(
            kernel,
            buffers,
            dispatch.parameters,
            dispatch.groups,
            dispatch.work,
        );
        Ok(())
    }

    pub fn run(
        &mut self,
        kernel: &Compiled,
        buffers: BindGroup,
        words: &[u32],
        groups: [u32; 3],
        work: u64,
    ) {
        let parameters = if kernel.immediate {
            let start = self.immediates.len();
            self.immediates.extend_from_slice(words);
            Parameters::Immediate(start..self.immediates.len())
        } else {
            let bytes = self.append(bytemuck::cast_slice(words), PARAMETER_ALIGNMENT);
            Parameters::Uniform(bytes.start as u32)
        };
        let pipeline = kernel.raw.clone();
        self.push(
            Command::Dispatch {
                pipeline,
                buffers,
                parameters,
                groups,
            },
            1,
            work,
        );
    }

    /// Writes `bytes` at `offset`, and zeros up to the end of their last word.
    pub fn upload(&mut self, target: &Buffer, offset: u64, bytes: &[u8]) {
        let bytes = self.append(bytes, 4);
        self.push(
            Command::Copy {
                source: None,
                bytes,
                target: target.clone(),
                offset,
            },
            1,
            0,
        );
    }

    /// Copies whole words to the start of `target`.
    pub fn copy(&mut self, source: &Buffer, bytes: Range<u64>, target: &Buffer) {
        let (source, target) = (Some(source.clone()), target.clone());
        self.push(
            Command::Copy {
                source,
                bytes,
                target,
                offset: 0,
            },
            1,
            0,
        );
    }

    pub fn replay(&mut self, recording: &Arc<Recording>) {
        let Self { commands, work, .. } = recording.batch;
        self.push(Command::Replay(recording.clone()), commands.max(1), work);
    }

    pub fn clear(&mut self) {
        self.list.clear();
        self.immediates.clear();
        self.data.clear();
        self.commands = 0;
        self.work = 0;
    }

    /// Encodes all the commands. `data` must hold the batch's data when they run.
    pub fn encode(&self, encoder: &mut Encoder<'_>, data: &DataBuffer) {
        for command in &self.list {
            match command {
                Command::Dispatch {
                    pipeline,
                    buffers,
                    parameters,
                    groups: [x, y, z],
                } => {
                    let pass = encoder.pass();
                    pass.set_pipeline(pipeline);
                    pass.set_bind_group(0, buffers, &[]);
                    match parameters {
                        Parameters::Immediate(words) => {
                            let words = &self.immediates[words.clone()];
                            pass.set_immediates(0, bytemuck::cast_slice(words));
                        }
                        Parameters::Uniform(offset) => {
                            pass.set_bind_group(1, &data.group, &[*offset]);
                        }
                    }
                    pass.dispatch_workgroups(*x, *y, *z);
                }
                Command::Copy {
                    source,
                    bytes,
                    target,
                    offset,
                } => {
                    let source = source.as_ref().unwrap_or(&data.raw);
                    let size = bytes.end - bytes.start;
                    encoder.copies().copy_buffer_to_buffer(
                        source,
                        bytes.start,
                        target,
                        *offset,
                        size,
                    );
                }
                Command::Replay(recording) => recording.encode(encoder),
            }
        }
    }

    /// Encodes each of its replays once more, so that the device need not wait for that next time.
    pub fn encode_ahead(&self, health: &Health) {
        for command in &self.list {
            if let Command::Replay(recording) = command {
                recording.encode_next(health);
            }
        }
    }

    fn push(&mut self, command: Command, commands: usize, work: u64) {
        self.list.push(command);
        self.commands += commands;
        self.work = self.work.saturating_add(work);
    }

    /// Adds `bytes` to the data, padded to whole words, and says where they lie.
    fn append(&mut self, bytes: &[u8], alignment: usize) -> Range<u64> {
        let start = self.data.len().next_multiple_of(alignment);
        self.data.resize(start, 0);
        self.data.extend_from_slice(bytes);
        self.data.resize(self.data.len().next_multiple_of(4), 0);
        start as u64..self.data.len() as u64
    }
}
