//! `ExpertLinear`, as a grouped GEMM: the tokens are sorted by expert, so that each expert's
//! weights are read once, for all of its tokens.

use super::operands::{first_element, last, read_indices};
use crate::gemm::{self, Gemm, Rhs};
use crate::memory::{Ptr, Scratch};
use crate::qgemm::{self, QGemm, Segment, Weight};
use crate::{cpu::Cpu, matrix::Matrix, transfer::transfer};
use tensorport_core::{BlockFormat, Buffer, Kernel, Launch, Region, Request, Result};

/// The inputs are x, the experts and the weights.
const WEIGHTS: usize = 2;

/// A launch's rows, which are its tokens' slots, in the order of their experts.
struct Routes {
    order: Vec<usize>,
    /// The part of `order` that each expert takes, if it takes any.
    segments: Vec<Segment>,
    x: Ptr,
    x_strides: [isize; 3],
    slots: usize,
    out: Matrix,
}

impl Routes {
    /// # Safety
    /// As for [`Kernel::launch`].
    unsafe fn new(launch: &Launch<'_>) -> Result<Self> {
        let Request {
            inputs, outputs, ..
        } = launch.request();
        // SAFETY: the launch's second input is indices, written.
        let experts =
            unsafe { read_indices(launch, "expert-linear", inputs[WEIGHTS].layout.shape()[0])? };
        let mut order = Vec::from_iter(0..experts.len());
        order.sort_by_key(|&row| experts[row]);
        let mut end = 0;
        let segments = order
            .chunk_by(|&a, &b| experts[a] == experts[b])
            .map(|rows| {
                end += rows.len();
                Segment {
                    matrix: experts[rows[0]],
                    rows: end - rows.len()..end,
                }
            });
        let [slots, n] = last(outputs[0].layout.shape(), 1);
        Ok(Self {
            segments: segments.collect(),
            order,
            x: first_element(launch.inputs()[0], &inputs[0])?,
            x_strides: last(inputs[0].layout.strides(), 0),
            slots,
            out: first_element(launch.outputs()[0], &outputs[0])?.pitched(n),
        })
    }

    /// The row of x at this place in the order.
    fn x(&self, place: usize) -> Matrix {
        let (row, [token, slot, across]) = (self.order[place], self.x_strides);
        let start = self
            .x
            .strided(token, slot)
            .at(row / self.slots, row % self.slots)
            .start;
        start.strided(0, across)
    }

    /// The row of the result at this place in the order, from some column on.
    fn out(&self, place: usize, col: usize) -> Matrix {
        self.out.at(self.order[place], col)
    }
}

/// Threads share each expert's GEMM in turn.
pub struct FloatExperts(pub Cpu);

impl Kernel for FloatExperts {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let (Self(cpu), weights) = (self, &launch.request().inputs[WEIGHTS]);
        let first = first_element(launch.inputs()[WEIGHTS], weights)?;
        let [n, k] = last(weights.layout.shape(), 1);
        let [across, n_stride, k_stride] = last(weights.layout.strides(), 0);
        // SAFETY: this is a launch of `ExpertLinear`.
        let routes = unsafe { Routes::new(launch)? };
        let most = routes
            .segments
            .iter()
            .map(|it| it.rows.len())
            .max()
            .unwrap_or(0);
        let room = [
            Scratch::new(first.dtype, most * k)?,
            Scratch::new(first.dtype, most * n)?,
        ];
        let (lhs, out) = (room[0].ptr.pitched(k), room[1].ptr.pitched(n));
        for Segment { matrix, rows } in &routes.segments {
            let rhs = first
                .offset(*matrix as isize * across)
                .strided(k_stride, n_stride);
            let sizes = [rows.len(), n, k];
            let gemm = Gemm::new(
                cpu.clone(),
                first.dtype,
                1,
                sizes,
                Some([k_stride, n_stride]),
            );
            // SAFETY: the expert is in range, and `room` holds its rows of x and of the result.
            unsafe {
                for (row, place) in rows.clone().enumerate() {
                    transfer(cpu.level, lhs.at(row, 0), routes.x(place), (1, k));
                }
                gemm.run(&|_| gemm::Operands::new(lhs, Rhs::Strided(rhs), out))?;
                for (row, place) in rows.clone().enumerate() {
                    transfer(cpu.level, routes.out(place, 0), out.at(row, 0), (1, n));
                }
            }
        }
        Ok(())
    }
}

/// Threads share the panels of all experts at once.
pub struct QuantizedExperts(QGemm);

impl QuantizedExperts {
    pub fn new(cpu: Cpu, request: &Request, format: BlockFormat) -> Option<Self> {
        QGemm::new(cpu, format, request, WEIGHTS..WEIGHTS + 1).map(Self)
    }
}

impl Kernel for QuantizedExperts {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        // SAFETY: this is a launch of `ExpertLinear`.
        let routes = unsafe { Routes::new(launch)? };
        let operands = qgemm::Operands {
            segments: &routes.segments,
            x: &|place| routes.x(place),
            epilogue: &|places, cols, products| {
                for (row, place) in places.enumerate() {
                    let (to, from) = (routes.out(place, cols.start), products[0].at(row, 0));
                    // SAFETY: these columns of the result's row are this call's alone.
                    unsafe { transfer(self.0.cpu.level, to, from, (1, cols.len())) };
                }
                Ok(())
            },
        };
        // SAFETY: the experts are in range, and the GEMM was planned for this launch's operands.
        unsafe { self.0.run(launch, &operands) }
    }

    fn packing(&self, input: usize) -> Option<&'static str> {
        Some(self.0.weight(input)?.packing)
    }

    unsafe fn pack(&self, input: usize, buffer: &Buffer) -> Result<Option<Buffer>> {
        // SAFETY: `buffer` suits this input.
        let pack = |weight: &Weight| unsafe { weight.pack(&self.0.cpu, buffer) };
        self.0.weight(input).map(pack).transpose()
    }

    fn packed_regions(&self, input: usize) -> Result<Vec<Region>> {
        self.0.weight(input).map_or(Ok(Vec::new()), Weight::regions)
    }
}
