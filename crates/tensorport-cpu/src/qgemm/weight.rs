//! A quantised weight as an input of a kernel, which may arrive packed or plain.

use super::microkernel::VECTORS;
use super::panels::{Panel, Units};
use crate::memory::{HUGE_PAGE, Ptr, allocate_weight, release};
use crate::{axes::chunks, cpu::Cpu, gemm::Tiling};
use std::sync::LazyLock;
use tensorport_core::{BlockFormat, Buffer, DType, Launch, Layout, Region, Request, Result};

/// Some matrices of `n` rows. Each is packed into whole panels.
pub struct Weight {
    pub input: usize,
    /// The name of its packed form.
    pub packing: &'static str,
    /// `[count, n, bytes]`.
    plain: Layout,
    panel: Panel,
    pub n: usize,
}

/// A [`Weight`] in one launch.
#[derive(Clone, Copy)]
pub struct Bound<'a> {
    weight: &'a Weight,
    /// Its buffer, and whether that is the packed one.
    start: Ptr,
    is_packed: bool,
}

/// The packed form's name. It differs by format, since the same bytes could be read as two.
fn packing(format: BlockFormat) -> Option<&'static str> {
    static NAMES: LazyLock<Vec<String>> =
        LazyLock::new(|| Vec::from_iter(BlockFormat::ALL.iter().map(|it| format!("{it} panels"))));
    let index = BlockFormat::ALL.iter().position(|&it| it == format)?;
    Some(&NAMES[index])
}

impl Weight {
    /// One input of a request, unless the bytes of its rows lie apart.
    pub fn new(cpu: &Cpu, format: BlockFormat, request: &Request, input: usize) -> Option<Self> {
        let layout = &request.inputs[input].layout;
        let (shape, strides) = match (layout.shape(), layout.strides()) {
            (&[n, bytes], &[down, 1]) => ([1, n, bytes], [0, down, 1]),
            (&[count, n, bytes], &[across, down, 1]) => ([count, n, bytes], [across, down, 1]),
            _ => return None,
        };
        let panel = Panel {
            units: Units::of(format.layout()),
            width: VECTORS * Tiling::new(cpu.level, DType::F32).lanes,
            blocks: shape[2] / format.layout().bytes,
        };
        Some(Self {
            input,
            packing: packing(format)?,
            plain: Layout::new(&shape, &strides, layout.offset()).ok()?,
            panel,
            n: shape[1],
        })
    }

    fn count(&self) -> usize {
        self.plain.shape()[0]
    }

    pub(super) fn panel(&self) -> Panel {
        self.panel
    }

    /// The panels in each matrix.
    pub(super) fn panels(&self) -> usize {
        self.n.div_ceil(self.panel.width)
    }

    /// Where a row starts in the plain buffer.
    fn position(&self, matrix: usize, row: usize) -> usize {
        let strides = self.plain.strides();
        let distance = matrix as isize * strides[0] + row as isize * strides[1];
        self.plain.offset().wrapping_add_signed(distance)
    }

    /// Where the rows of a panel start in the plain buffer. Panels are numbered across matrices.
    fn panel_position(&self, at: usize) -> usize {
        self.position(at / self.panels(), at % self.panels() * self.panel.width)
    }

    pub fn regions(&self) -> Result<Vec<Region>> {
        self.panel.regions(&self.plain)
    }

    /// # Safety
    /// `buffer` holds the plain weight.
    pub unsafe fn pack(&self, cpu: &Cpu, buffer: &Buffer) -> Result<Buffer> {
        let (panels, bytes) = (self.count() * self.panels(), self.panel.bytes());
        let packed = allocate_weight(panels * bytes)?;
        let to = Ptr::start_of(&packed)?;
        let plain = Bound {
            weight: self,
            start: Ptr::start_of(buffer)?,
            is_packed: false,
        };
        let slabs = Vec::from_iter(chunks(panels, HUGE_PAGE.div_ceil(bytes)));
        cpu.threads.run(slabs.len(), HUGE_PAGE, &|items| {
            for slab in &slabs[items] {
                for at in slab.clone() {
                    let (matrix, index) = (at / self.panels(), at % self.panels());
                    // SAFETY: the weight has this panel, whose place is this item's.
                    unsafe { plain.panel(matrix, index, to.skip(at * bytes)) };
                }
                // So that a large weight is never resident twice.
                release(
                    buffer,
                    self.panel_position(slab.start)..self.panel_position(slab.end),
                );
            }
            Ok(())
        })?;
        Ok(packed)
    }

    pub fn bind(&self, launch: &Launch<'_>) -> Result<Bound<'_>> {
        let packed = launch.packed(self.input);
        Ok(Bound {
            weight: self,
            start: Ptr::start_of(packed.unwrap_or(launch.inputs()[self.input]))?,
            is_packed: packed.is_some(),
        })
    }
}

impl Bound<'_> {
    /// A panel of a matrix: where it lies, or else packed into `room`.
    ///
    /// # Safety
    /// There is such a panel, and `room` has its size.
    pub(super) unsafe fn panel(self, matrix: usize, index: usize, room: Ptr) -> *const u8 {
        let Weight {
            panel, n, plain, ..
        } = self.weight;
        if self.is_packed {
            let before = matrix * self.weight.panels() + index;
            return self.start.skip(before * panel.bytes()).cast();
        }
        let first = index * panel.width;
        let rows = self.start.skip(self.weight.position(matrix, first)).cast();
        // SAFETY: the matrix has the rows from `first` to `n`.
        unsafe { panel.pack(room.cast(), rows, plain.strides()[1], n - first) };
        room.cast()
    }

    /// A plain row of the first matrix: where it lies, or else unpacked into `room`.
    ///
    /// # Safety
    /// There is such a row, and `room` has its size. Neither changes while the result lives.
    pub unsafe fn row<'a>(self, row: usize, room: Ptr) -> &'a [u8] {
        let panel = self.weight.panel;
        // SAFETY: the row lies in the plain buffer, or within its panel of the packed one.
        unsafe {
            if !self.is_packed {
                let start = self.start.skip(self.weight.position(0, row));
                return start.slice(panel.row_bytes());
            }
            let from = self.panel(0, row / panel.width, room);
            panel.unpack_row(room.cast(), from, row % panel.width);
            room.slice(panel.row_bytes())
        }
    }
}
