//! Buffers, and the cached bind groups that refer to them.

use crate::{health::Health, pipeline::Compiled};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use tensorport_core::{Buffer, Result};
use wgpu::BufferUsages;

const MAX_BIND_GROUPS: usize = 4096;

/// What an application may do with a result.
const USAGES: BufferUsages = BufferUsages::STORAGE
    .union(BufferUsages::COPY_SRC)
    .union(BufferUsages::COPY_DST)
    .union(BufferUsages::VERTEX)
    .union(BufferUsages::INDEX);

/// The handle in this driver's [`Buffer`]s.
pub(crate) struct Memory {
    pub raw: wgpu::Buffer,
    /// Whether the application has the buffer too.
    pub shared: AtomicBool,
    id: u64,
    heap: Arc<Heap>,
}

impl Drop for Memory {
    fn drop(&mut self) {
        // A bind group keeps its buffers alive.
        let others = |key: &Key| key.parts.iter().all(|&[memory, ..]| memory != self.id);
        self.heap.bind_groups.lock().retain(|key, _| others(key));
        if cfg!(target_family = "wasm") && !self.shared.load(Relaxed) {
            self.heap.retired.lock().push(self.raw.clone());
        }
    }
}

/// The bytes of a buffer that a kernel sees.
pub(crate) struct View<'a> {
    memory: &'a Memory,
    offset: u64,
    size: u64,
}

impl<'a> View<'a> {
    pub fn new(buffer: &'a Buffer, offset: u64, size: u64) -> Result<Self> {
        Ok(Self {
            memory: buffer.downcast()?,
            offset,
            size,
        })
    }

    /// As much of the buffer as a binding holds, from the same start. One bind group then serves
    /// tensors of every length that take turns in that buffer.
    pub fn extended(self) -> Self {
        let rest = self.memory.raw.size().saturating_sub(self.offset);
        let most = rest.min(self.memory.heap.max_binding_size) & !15;
        Self {
            size: self.size.max(most),
            ..self
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    /// Pipelines that write the same bindings have interchangeable layouts.
    writes: u64,
    /// For each binding, the id of its memory, its offset and its size.
    parts: SmallVec<[[u64; 3]; 4]>,
}

/// What the buffers of one device share.
pub(crate) struct Heap {
    health: Arc<Health>,
    max_buffer_size: u64,
    max_binding_size: u64,
    next_id: AtomicU64,
    bind_groups: Mutex<FxHashMap<Key, wgpu::BindGroup>>,
    /// Dropped buffers, which a browser would keep until it collects garbage.
    retired: Mutex<Vec<wgpu::Buffer>>,
}

impl Heap {
    pub fn new(health: Arc<Health>) -> Arc<Self> {
        let limits = health.device.limits();
        Arc::new(Self {
            max_buffer_size: limits.max_buffer_size,
            max_binding_size: limits.max_storage_buffer_binding_size,
            health,
            next_id: AtomicU64::new(0),
            bind_groups: Mutex::default(),
            retired: Mutex::default(),
        })
    }

    /// A buffer of at least `bytes` bytes, in whole words.
    pub fn create(&self, bytes: u64, usage: BufferUsages) -> Result<wgpu::Buffer> {
        let size = bytes
            .max(1)
            .checked_next_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT);
        let size = size.filter(|&size| size <= self.max_buffer_size);
        let size = size.ok_or_else(|| self.health.out_of_memory(bytes))?;
        let label = Some("tensorport");
        let descriptor = wgpu::BufferDescriptor {
            label,
            size,
            usage,
            mapped_at_creation: false,
        };
        self.health
            .guard(bytes, |device| device.create_buffer(&descriptor))
    }

    pub fn allocate(self: &Arc<Self>, bytes: u64) -> Result<Memory> {
        Ok(self.adopt(self.create(bytes, USAGES)?))
    }

    pub fn adopt(self: &Arc<Self>, raw: wgpu::Buffer) -> Memory {
        let id = self.next_id.fetch_add(1, Relaxed);
        Memory {
            raw,
            shared: AtomicBool::new(false),
            id,
            heap: self.clone(),
        }
    }

    /// Frees the retired buffers. All work that uses them must have been submitted.
    pub fn free_retired(&self) {
        self.retired
            .lock()
            .drain(..)
            .for_each(|buffer| buffer.destroy());
    }

    /// The bind group that gives `views` to `kernel`.
    pub fn bind<'a>(&self, kernel: &Compiled, views: &[View<'a>]) -> Result<wgpu::BindGroup> {
        let part = |view: &View| [view.memory.id, view.offset, view.size];
        let key = Key {
            writes: kernel.writes,
            parts: views.iter().map(part).collect(),
        };
        if let Some(group) = self.bind_groups.lock().get(&key) {
            return Ok(group.clone());
        }
        let entry = |(binding, view): (u32, &View<'a>)| {
            let size = wgpu::BufferSize::new(view.size);
            let part = wgpu::BufferBinding {
                buffer: &view.memory.raw,
                offset: view.offset,
                size,
            };
            wgpu::BindGroupEntry {
                binding,
                resource: wgpu::BindingResource::Buffer(part),
            }
        };
        let entries: Vec<_> = (0..).zip(views).map(entry).collect();
        let descriptor = wgpu::BindGroupDescriptor {
            label: None,
            layout: &kernel.layout,
            entries: &entries,
        };
        let group = self
            .health
            .guard(0, |device| device.create_bind_group(&descriptor))?;
        let mut cache = self.bind_groups.lock();
        if cache.len() == MAX_BIND_GROUPS {
            cache.clear();
        }
        cache.insert(key, group.clone());
        Ok(group)
    }
}
