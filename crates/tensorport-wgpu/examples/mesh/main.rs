//! Deforms a torus with tensors, computes its normals in a custom WGSL kernel, and renders it on
//! the application's own wgpu device. No vertex passes through the host.
//!
//! `cargo run -p tensorport-wgpu --features wgpu-30 --example mesh -- [PNG] [FRAMES]`

mod normals;
mod renderer;

use normals::Normals;
use renderer::Renderer;
use std::f32::consts::TAU;
use tensorport_runtime::{DType, Device, Tensor};
use tensorport_wgpu::wgpu_30::{self, wgpu};
use wgpu::util::{BufferInitDescriptor, DeviceExt};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result<()> {
    let mut args = std::env::args().skip(1);
    let path = args.next().unwrap_or("mesh.png".into());
    let frames: u32 = args.next().map_or(Ok(1), |count| count.parse())?;

    let viewer = Viewer::new([256, 96], 768)?;
    (0..frames).try_for_each(|frame| viewer.draw(frame))?;
    viewer.renderer.picture()?.save(&path)?;
    println!(
        "drew {frames} frames on {}; the last is in {path}",
        viewer.device.info().description
    );
    Ok(())
}

struct Viewer {
    device: Device,
    renderer: Renderer,
    /// The application's vertex buffer: `[rings, sides, 3]` each of positions and normals.
    rest: Tensor,
    outward: Tensor,
    /// Each vertex's place in the wave.
    phase: Tensor,
}

impl Viewer {
    fn new([rings, sides]: [usize; 2], pixels: u32) -> Result<Self> {
        let instance = wgpu::Instance::default();
        let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
        let request = adapter.request_device(&wgpu_30::device_descriptor(&adapter));
        let (gpu, queue) = pollster::block_on(request)?;
        let vertices = gpu.create_buffer_init(&BufferInitDescriptor {
            label: Some("torus"),
            contents: bytemuck::cast_slice(&torus(rings, sides)),
            usage: wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC,
        });

        let device = wgpu_30::share_device(&gpu, &queue)?;
        let vertices = wgpu_30::import(&vertices, [rings, sides, 6], DType::F32, &device)?;
        let waves = |count: f32, steps: usize| {
            let steps = Tensor::arange(0, steps as i64, 1, DType::F32, &device)?;
            steps.mul(count * TAU / steps.numel() as f32)
        };
        let phase = waves(9.0, rings)?
            .unsqueeze(1)?
            .add(waves(2.0, sides)?)?
            .unsqueeze(2)?;
        Ok(Self {
            renderer: Renderer::new(gpu, queue, &triangles(rings, sides), pixels),
            rest: vertices.narrow(2, 0, 3)?,
            outward: vertices.narrow(2, 3, 3)?,
            phase,
            device,
        })
    }

    fn draw(&self, frame: u32) -> Result<()> {
        let height = self.phase.sub(frame as f32 * 0.1)?.sin()?.mul(0.06)?;
        let positions = self.rest.add(self.outward.mul(&height)?)?;
        let normals = Tensor::custom(Normals, std::slice::from_ref(&positions))?;
        let (positions, normals) = (wgpu_30::export(&positions)?, wgpu_30::export(&normals[0])?);
        self.renderer.draw(positions.slice(), normals.slice());
        Ok(())
    }
}

/// A position and a normal for each vertex of a grid that closes on itself both ways.
fn torus(rings: usize, sides: usize) -> Vec<[f32; 6]> {
    let vertex = |index: usize| {
        let (ring_sin, ring_cos) = (TAU * (index / sides) as f32 / rings as f32).sin_cos();
        let (z, radial) = (TAU * (index % sides) as f32 / sides as f32).sin_cos();
        let (x, y) = (ring_cos * radial, ring_sin * radial);
        [
            0.62 * ring_cos + 0.22 * x,
            0.62 * ring_sin + 0.22 * y,
            0.22 * z,
            x,
            y,
            z,
        ]
    };
    (0..rings * sides).map(vertex).collect()
}

fn triangles(rings: usize, sides: usize) -> Vec<u32> {
    let quad = |index: usize| {
        let (ring, side) = (index / sides, index % sides);
        [(0, 0), (1, 0), (1, 1), (0, 0), (1, 1), (0, 1)]
            .map(|(down, right)| ((ring + down) % rings * sides + (side + right) % sides) as u32)
    };
    (0..rings * sides).flat_map(quad).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use tensorport_runtime::{CustomOp, DeviceOptions};

    /// The process's resident memory in kB, which on a software adapter includes the device's.
    fn resident() -> Option<usize> {
        let status = std::fs::read_to_string("/proc/self/status").ok()?;
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("VmRSS:"))?;
        line.trim_end_matches("kB").trim().parse().ok()
    }

    /// One test, so that no other shares the process whose memory it measures.
    #[test]
    fn a_thousand_frames_are_right_and_keep_memory_flat() -> Result<()> {
        if tensorport_conformance::open_or_skip("wgpu", &DeviceOptions::new()).is_none() {
            return Ok(());
        }
        let viewer = Viewer::new([64, 32], 64)?;
        let rest = [viewer.rest.contiguous()?];
        let (kernel, plain) = (Tensor::custom(Normals, &rest)?, Normals.decompose(&rest)?);
        for expected in [&plain[0], &viewer.outward] {
            assert!(kernel[0].sub(expected)?.abs()?.max(..)?.item::<f32>()? < 1e-4);
        }

        let memory_after = |frames: std::ops::Range<u32>| -> Result<_> {
            frames
                .into_iter()
                .try_for_each(|frame| viewer.draw(frame))?;
            viewer.device.sync()?;
            Ok((viewer.device.memory(), resident()))
        };
        let ((warm, warm_process), before) = (memory_after(0..100)?, viewer.device.counters());
        let ((end, end_process), after) = (memory_after(100..1100)?, viewer.device.counters());
        println!("{warm:?}, {warm_process:?} kB; then {end:?}, {end_process:?} kB");
        assert_eq!(end, warm);
        if let Some((warm, end)) = warm_process.zip(end_process) {
            assert!(
                end <= warm + warm / 20,
                "the process grew from {warm} kB to {end} kB"
            );
        }
        assert_eq!((after.downloads, after.host), (before.downloads, 0));

        let picture = viewer.renderer.picture()?;
        let drawn = picture
            .pixels()
            .filter(|&pixel| pixel != picture.get_pixel(0, 0))
            .count();
        assert!(
            (1000..2500).contains(&drawn),
            "the torus covers {drawn} of 4,096 pixels"
        );
        Ok(())
    }
}
