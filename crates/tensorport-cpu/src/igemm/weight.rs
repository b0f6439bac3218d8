//! An 8-bit weight as an input of a kernel, which may arrive packed or plain.
//!
//! Its packed form is panels of `[step, column, depth]`, with the weight's own bytes.

use super::microkernel::{Microkernel, Tiling};
use crate::memory::{Ptr, Scratch, allocate};
use crate::transfer::{clear, transfer};
use crate::{block, cpu::Cpu, matrix::Matrix, simd::Level, simd::with_level};
use tensorport_core::{Buffer, DType, Layout, Operand, Region, Result};

pub struct Weight {
    level: Level,
    tiling: Tiling,
    dtype: DType,
    /// `[n, k]`.
    plain: Layout,
    pub n: usize,
    pub k: usize,
}

/// Where a [`Weight`] lies in one launch: the start of a buffer.
#[derive(Clone, Copy)]
pub enum Bound {
    Packed(Ptr),
    Plain(Ptr),
}

/// Room for one panel at each stage of its way to the microkernel.
pub struct Room {
    gathered: Scratch,
    packed: Scratch,
    converted: Scratch,
}

impl Weight {
    pub fn new(level: Level, tiling: Tiling, operand: &Operand) -> Self {
        Self {
            level,
            tiling,
            dtype: operand.dtype,
            plain: operand.layout.clone(),
            n: operand.layout.shape()[0],
            k: operand.layout.shape()[1],
        }
    }

    pub fn steps(&self) -> usize {
        self.k.div_ceil(self.tiling.depth)
    }

    pub fn panels(&self) -> usize {
        self.n.div_ceil(self.tiling.width)
    }

    fn panel_len(&self) -> usize {
        self.steps() * self.tiling.depth * self.tiling.width
    }

    /// What the microkernel's values exceed the weight's by.
    pub fn shift(&self) -> i32 {
        match (self.dtype, self.tiling.weight) {
            (DType::U8, DType::I8) => -128,
            _ => 0,
        }
    }

    pub fn room(&self) -> Result<Room> {
        Ok(Room {
            gathered: Scratch::new(self.dtype, self.panel_len())?,
            packed: Scratch::new(self.dtype, self.panel_len())?,
            converted: Scratch::new(self.tiling.weight, self.panel_len())?,
        })
    }

    /// A panel in the microkernel's dtype: where it lies, or else in `room`.
    ///
    /// # Safety
    /// `bound` holds this weight, which has such a panel.
    pub unsafe fn panel(
        &self,
        kernel: &dyn Microkernel,
        bound: Bound,
        index: usize,
        room: &Room,
    ) -> *const u8 {
        let (len, converted) = (self.panel_len(), room.converted.ptr);
        // SAFETY: the panel and each part of `room` hold `len` values.
        unsafe {
            let packed = match bound {
                Bound::Packed(start) => start.skip(index * len),
                Bound::Plain(start) => {
                    self.pack_panel(kernel, room.packed.ptr, start, index, room);
                    room.packed.ptr
                }
            };
            match (self.dtype, self.tiling.weight) {
                (DType::I8, DType::I8) => return packed.cast(),
                (DType::U8, DType::I8) => with_level!(self.level, _simd => {
                    for at in 0..len {
                        *converted.cast::<u8>().add(at) = *packed.cast::<u8>().add(at) ^ 0x80;
                    }
                }),
                _ => block::cast(self.level, converted, packed, len),
            }
        }
        converted.cast()
    }

    /// # Safety
    /// `start` begins the plain weight's buffer, the weight has such a panel, and `to` room for it.
    unsafe fn pack_panel(
        &self,
        kernel: &dyn Microkernel,
        to: Ptr,
        start: Ptr,
        index: usize,
        room: &Room,
    ) {
        let (width, strides) = (self.tiling.width, self.plain.strides());
        let whole: Matrix = start
            .skip(self.plain.offset())
            .strided(strides[1], strides[0]);
        let (mut from, cols) = (whole.at(0, index * width), self.n - index * width);
        // SAFETY: `from` has `k` rows of `cols`, and `gathered` room for as many of a panel's width.
        unsafe {
            if cols < width || from.col_stride != 1 {
                let gathered = room.gathered.ptr.pitched(width);
                if cols < width {
                    clear(self.level, gathered, (self.k, width));
                }
                transfer(self.level, gathered, from, (self.k, cols.min(width)));
                from = gathered;
            }
            kernel.interleave(to.cast(), from, self.k);
        }
    }

    /// # Safety
    /// `buffer` holds the plain weight.
    pub unsafe fn pack(
        &self,
        cpu: &Cpu,
        kernel: &dyn Microkernel,
        buffer: &Buffer,
    ) -> Result<Buffer> {
        let packed = allocate(self.dtype, self.panels() * self.panel_len())?;
        let (to, start) = (Ptr::start_of(&packed)?, Ptr::start_of(buffer)?);
        cpu.threads
            .run(self.panels(), self.panel_len(), &|panels| {
                let room = self.room()?;
                for index in panels {
                    let to = to.skip(index * self.panel_len());
                    // SAFETY: the weight has this panel, whose place is this item's.
                    unsafe { self.pack_panel(kernel, to, start, index, &room) };
                }
                Ok(())
            })?;
        Ok(packed)
    }

    pub fn regions(&self) -> Result<Vec<Region>> {
        /// The first block, the count and the length of the whole blocks, and then of the rest.
        fn parts(size: usize, block: usize) -> impl Iterator<Item = [usize; 3]> {
            let parts = [[0, size / block, block], [size / block, 1, size % block]];
            parts.into_iter().filter(|[_, count, len]| count * len > 0)
        }
        let Tiling { width, depth, .. } = self.tiling;
        let [down, across] = [0, 1].map(|axis| self.plain.strides()[axis]);
        let plain = [down * width as isize, down, across * depth as isize, across];
        let packed = [self.panel_len(), depth, width * depth, 1].map(|it| it as isize);
        let mut regions = Vec::new();
        for [panel, panels, cols] in parts(self.n, width) {
            for [step, steps, len] in parts(self.k, depth) {
                let layout = |strides: [isize; 4], start: usize| {
                    let distance = panel as isize * strides[0] + step as isize * strides[2];
                    let shape = [panels, cols, steps, len];
                    Layout::new(&shape, &strides, start.wrapping_add_signed(distance))
                };
                regions.push(Region {
                    plain: layout(plain, self.plain.offset())?,
                    packed: layout(packed, 0)?,
                });
            }
        }
        Ok(regions)
    }
}
