//! Compiling a kernel's WGSL.

use crate::health::Health;
use tensorport_core::Result;
use tensorport_gpu::Source;
use wgpu::{BindGroupLayout, BindGroupLayoutEntry, BindingType, BufferBindingType};

/// How much of the parameter buffer a dispatch sees: room for the most that a kernel may take.
pub(crate) const PARAMETER_WINDOW: u64 = 4096;

/// The handle in this driver's [`Pipeline`](tensorport_gpu::Pipeline)s.
pub(crate) struct Compiled {
    pub raw: wgpu::ComputePipeline,
    /// The layout of group 0, the buffers.
    pub layout: BindGroupLayout,
    /// A bit for each binding that is written.
    pub writes: u64,
    pub immediate: bool,
}

/// A kernel's text, and how it is called.
struct Shader<'a> {
    text: &'a str,
    /// `None` stands for the only entry point.
    entry: Option<&'a str>,
    writes: &'a [bool],
    /// The size of the parameters if they are immediates, and otherwise 0.
    immediate_bytes: u32,
    /// Whether it is tensorport's own, and so needs none of WGSL's guards.
    trusted: bool,
}

impl Compiled {
    /// Compiles one of the portable kernels.
    pub fn portable(health: &Health, source: &Source) -> Result<Self> {
        let immediate_bytes = if source.immediate {
            4 * source.parameter_words as u32
        } else {
            0
        };
        let (text, entry, writes) = (&*source.text, Some(&*source.entry), &*source.writes);
        Self::new(
            health,
            &Shader {
                text,
                entry,
                writes,
                immediate_bytes,
                trusted: true,
            },
        )
    }

    /// Compiles an application's kernel.
    #[cfg(feature = "wgpu-30")]
    pub fn custom(health: &Health, text: &str, writes: &[bool]) -> Result<Self> {
        Self::new(
            health,
            &Shader {
                text,
                entry: None,
                writes,
                immediate_bytes: 0,
                trusted: false,
            },
        )
    }

    fn new(health: &Health, shader: &Shader<'_>) -> Result<Self> {
        let immediate = shader.immediate_bytes > 0;
        let storage = |(binding, &written): (u32, &bool)| {
            entry(
                binding,
                BufferBindingType::Storage {
                    read_only: !written,
                },
            )
        };
        let entries: Vec<_> = (0..).zip(shader.writes).map(storage).collect();
        let writes = shader
            .writes
            .iter()
            .fold(0, |bits, &bit| bits << 1 | u64::from(bit));
        health.guard(0, |device| {
            let (label, module) = (shader.entry, module(device, shader));
            let (layout, parameters) = (group_layout(device, &entries), parameter_layout(device));
            let groups = [Some(&layout), Some(&parameters)];
            let pipeline_layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                label,
                bind_group_layouts: if immediate { &groups[..1] } else { &groups },
                immediate_size: shader.immediate_bytes,
            });
            let raw = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: Some(&pipeline_layout),
                module: &module,
                entry_point: shader.entry,
                compilation_options: wgpu::PipelineCompilationOptions {
                    zero_initialize_workgroup_memory: !shader.trusted,
                    ..Default::default()
                },
                cache: None,
            });
            Self {
                raw,
                layout,
                writes,
                immediate,
            }
        })
    }
}

fn module(device: &wgpu::Device, shader: &Shader<'_>) -> wgpu::ShaderModule {
    let source = wgpu::ShaderSource::Wgsl(shader.text.into());
    let descriptor = wgpu::ShaderModuleDescriptor {
        label: shader.entry,
        source,
    };
    let checks = wgpu::ShaderRuntimeChecks {
        bounds_checks: !shader.trusted,
        force_loop_bounding: !shader.trusted,
        ..wgpu::ShaderRuntimeChecks::checked()
    };
    // SAFETY: a trusted kernel runs only through `Driver::dispatch`, whose caller vouches that it
    // stays in bounds, and each of its loops counts up to a parameter or a constant.
    unsafe { device.create_shader_module_trusted(descriptor, checks) }
}

/// The layout of group 1: a window on a buffer of parameters, moved by a dynamic offset.
pub(crate) fn parameter_layout(device: &wgpu::Device) -> BindGroupLayout {
    group_layout(device, &[entry(0, BufferBindingType::Uniform)])
}

fn group_layout(device: &wgpu::Device, entries: &[BindGroupLayoutEntry]) -> BindGroupLayout {
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
        label: None,
        entries,
    })
}

fn entry(binding: u32, ty: BufferBindingType) -> BindGroupLayoutEntry {
    let has_dynamic_offset = ty == BufferBindingType::Uniform;
    let min_binding_size = wgpu::BufferSize::new(PARAMETER_WINDOW).filter(|_| has_dynamic_offset);
    let ty = BindingType::Buffer {
        ty,
        has_dynamic_offset,
        min_binding_size,
    };
    BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty,
        count: None,
    }
}
