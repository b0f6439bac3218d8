//! The application's side: plain wgpu, which knows nothing of tensors.

use crate::Result;
use tensorport_wgpu::wgpu_30::wgpu;
use wgpu::util::{BufferInitDescriptor, DeviceExt};
use wgpu::{BufferUsages, LoadOp, Operations, StoreOp, TextureFormat, TextureUsages};

const COLOR: TextureFormat = TextureFormat::Rgba8UnormSrgb;
const DEPTH: TextureFormat = TextureFormat::Depth32Float;
const BACKGROUND: wgpu::Color = wgpu::Color {
    r: 0.01,
    g: 0.012,
    b: 0.02,
    a: 1.0,
};

pub struct Renderer {
    gpu: wgpu::Device,
    queue: wgpu::Queue,
    pipeline: wgpu::RenderPipeline,
    indices: wgpu::Buffer,
    color: wgpu::TextureView,
    depth: wgpu::TextureView,
}

impl Renderer {
    /// Draws into a square of `pixels` a side, which must be a multiple of 64.
    pub fn new(gpu: wgpu::Device, queue: wgpu::Queue, indices: &[u32], pixels: u32) -> Self {
        let target = |format| {
            let texture = gpu.create_texture(&wgpu::TextureDescriptor {
                label: None,
                size: wgpu::Extent3d {
                    width: pixels,
                    height: pixels,
                    depth_or_array_layers: 1,
                },
                mip_level_count: 1,
                sample_count: 1,
                dimension: wgpu::TextureDimension::D2,
                format,
                usage: TextureUsages::RENDER_ATTACHMENT | TextureUsages::COPY_SRC,
                view_formats: &[],
            });
            texture.create_view(&Default::default())
        };
        let (color, depth) = (target(COLOR), target(DEPTH));
        let indices = gpu.create_buffer_init(&BufferInitDescriptor {
            label: None,
            contents: bytemuck::cast_slice(indices),
            usage: BufferUsages::INDEX,
        });
        Self {
            pipeline: pipeline(&gpu),
            gpu,
            queue,
            indices,
            color,
            depth,
        }
    }

    pub fn draw(&self, positions: wgpu::BufferSlice<'_>, normals: wgpu::BufferSlice<'_>) {
        let mut encoder = self.gpu.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
            color_attachments: &[Some(wgpu::RenderPassColorAttachment {
                view: &self.color,
                depth_slice: None,
                resolve_target: None,
                ops: Operations {
                    load: LoadOp::Clear(BACKGROUND),
                    store: StoreOp::Store,
                },
            })],
            depth_stencil_attachment: Some(wgpu::RenderPassDepthStencilAttachment {
                view: &self.depth,
                depth_ops: Some(Operations {
                    load: LoadOp::Clear(1.0),
                    store: StoreOp::Discard,
                }),
                stencil_ops: None,
            }),
            ..Default::default()
        });
        pass.set_pipeline(&self.pipeline);
        pass.set_vertex_buffer(0, positions);
        pass.set_vertex_buffer(1, normals);
        pass.set_index_buffer(self.indices.slice(..), wgpu::IndexFormat::Uint32);
        pass.draw_indexed(0..self.indices.size() as u32 / 4, 0, 0..1);
        drop(pass);
        self.queue.submit([encoder.finish()]);
    }

    /// Waits for the last frame.
    pub fn picture(&self) -> Result<image::RgbaImage> {
        let texture = self.color.texture();
        let (width, height) = (texture.width(), texture.height());
        let buffer = self.gpu.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: (4 * width * height).into(),
            usage: BufferUsages::COPY_DST | BufferUsages::MAP_READ,
            mapped_at_creation: false,
        });
        let layout = wgpu::TexelCopyBufferLayout {
            bytes_per_row: Some(4 * width),
            ..Default::default()
        };
        let target = wgpu::TexelCopyBufferInfo {
            buffer: &buffer,
            layout,
        };
        let mut encoder = self.gpu.create_command_encoder(&Default::default());
        encoder.copy_texture_to_buffer(texture.as_image_copy(), target, texture.size());
        self.queue.submit([encoder.finish()]);
        // If mapping fails, so does `get_mapped_range`.
        buffer.map_async(wgpu::MapMode::Read, .., |_| ());
        self.gpu.poll(wgpu::PollType::wait_indefinitely())?;
        let pixels = buffer.get_mapped_range(..)?.to_vec();
        Ok(image::RgbaImage::from_raw(width, height, pixels).ok_or("too few pixels")?)
    }
}

fn pipeline(gpu: &wgpu::Device) -> wgpu::RenderPipeline {
    let module = &gpu.create_shader_module(wgpu::include_wgsl!("shading.wgsl"));
    let attributes = [
        wgpu::vertex_attr_array![0 => Float32x3],
        wgpu::vertex_attr_array![1 => Float32x3],
    ];
    let buffers = &attributes.each_ref().map(|attributes| {
        Some(wgpu::VertexBufferLayout {
            array_stride: 12,
            step_mode: Default::default(),
            attributes,
        })
    });
    gpu.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
        label: None,
        layout: None,
        vertex: wgpu::VertexState {
            module,
            entry_point: None,
            compilation_options: Default::default(),
            buffers,
        },
        fragment: Some(wgpu::FragmentState {
            module,
            entry_point: None,
            compilation_options: Default::default(),
            targets: &[Some(COLOR.into())],
        }),
        depth_stencil: Some(wgpu::DepthStencilState {
            format: DEPTH,
            depth_write_enabled: Some(true),
            depth_compare: Some(wgpu::CompareFunction::Less),
            stencil: Default::default(),
            bias: Default::default(),
        }),
        primitive: Default::default(),
        multisample: Default::default(),
        multiview_mask: None,
        cache: None,
    })
}
