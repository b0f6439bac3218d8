//! An 8-bit weight as an input of a kernel, which may arrive packed or plain.
//!
//! Its packed form is panels of its own bytes. One more byte then says whether all are small.

use super::microkernel::{DEPTH, Microkernel, SMALL, microkernels};
use crate::memory::{Ptr, Scratch, allocate};
use crate::transfer::{clear, transfer};
use crate::{cpu::Cpu, simd::Level};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tensorport_core::{Buffer, DType, Layout, Operand, Region, Result};

pub struct Weight {
    level: Level,
    kernel: Box<dyn Microkernel>,
    kernel_for_small: Option<Box<dyn Microkernel>>,
    pub dtype: DType,
    /// `[n, k]`.
    plain: Layout,
    pub n: usize,
    pub k: usize,
    /// The columns in a panel.
    pub width: usize,
}

/// A [`Weight`] in one launch.
#[derive(Clone, Copy)]
pub struct Bound<'a> {
    weight: &'a Weight,
    pub kernel: &'a dyn Microkernel,
    /// Its buffer, and whether that is the packed one.
    start: Ptr,
    pub is_packed: bool,
}

/// Room for one panel at each stage of its way to the microkernel.
pub struct Room {
    gathered: Scratch,
    packed: Scratch,
    converted: Scratch,
}

impl Bound<'_> {
    /// A panel as the microkernel takes it: where it lies, or else in `room`.
    ///
    /// # Safety
    /// There is such a panel.
    pub unsafe fn panel(self, index: usize, room: &Room) -> *const u8 {
        let (weight, converted) = (self.weight, room.converted.ptr.cast());
        let mut packed = self.start.skip(index * weight.panel_len());
        // SAFETY: the panel and each part of `room` hold a panel's values.
        unsafe {
            if !self.is_packed {
                packed = room.packed.ptr;
                weight.pack_panel(packed, self.start, index, room);
            }
            if weight.dtype == self.kernel.tiling().weight {
                return packed.cast();
            }
            (self.kernel).convert(
                converted,
                packed.cast(),
                weight.dtype,
                weight.k.div_ceil(DEPTH),
            );
        }
        converted
    }
}

impl Weight {
    /// `x` is the dtype that it multiplies.
    pub fn new(level: Level, operand: &Operand, x: DType) -> Self {
        let (kernel, kernel_for_small) = microkernels(level, x);
        Self {
            level,
            width: kernel.tiling().width,
            kernel,
            kernel_for_small: kernel_for_small.filter(|_| operand.dtype == DType::I8),
            dtype: operand.dtype,
            plain: operand.layout.clone(),
            n: operand.layout.shape()[0],
            k: operand.layout.shape()[1],
        }
    }

    pub fn panels(&self) -> usize {
        self.n.div_ceil(self.width)
    }

    fn panel_len(&self) -> usize {
        self.k.next_multiple_of(DEPTH) * self.width
    }

    pub fn room(&self) -> Result<Room> {
        Ok(Room {
            gathered: Scratch::new(self.dtype, self.panel_len())?,
            packed: Scratch::new(self.dtype, self.panel_len())?,
            converted: Scratch::new(DType::I16, self.panel_len())?,
        })
    }

    /// # Safety
    /// `plain` holds this weight, unless `packed` holds what [`pack`](Self::pack) made of it.
    pub unsafe fn bind(&self, plain: &Buffer, packed: Option<&Buffer>) -> Result<Bound<'_>> {
        let start = Ptr::start_of(packed.unwrap_or(plain))?;
        let flag = start.skip(self.panels() * self.panel_len()).cast::<u8>();
        // SAFETY: the flag follows the panels of a packed weight.
        let is_small = packed.is_some() && unsafe { *flag } != 0;
        let small = self.kernel_for_small.as_deref().filter(|_| is_small);
        Ok(Bound {
            weight: self,
            kernel: small.unwrap_or(&*self.kernel),
            start,
            is_packed: packed.is_some(),
        })
    }

    /// # Safety
    /// `start` begins the plain weight's buffer, the weight has such a panel, and `to` room for it.
    unsafe fn pack_panel(&self, to: Ptr, start: Ptr, index: usize, room: &Room) {
        let (width, strides) = (self.width, self.plain.strides());
        let whole = start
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
            self.kernel.pack(to.cast(), from, self.k);
        }
    }

    /// # Safety
    /// `buffer` holds the plain weight.
    pub unsafe fn pack(&self, cpu: &Cpu, buffer: &Buffer) -> Result<Buffer> {
        let (panels, len, is_small) = (self.panels(), self.panel_len(), AtomicBool::new(true));
        let packed = allocate(self.dtype, panels * len + 1)?;
        let (to, start) = (Ptr::start_of(&packed)?, Ptr::start_of(buffer)?);
        cpu.threads.run(panels, len, &|indices| {
            let room = self.room()?;
            for index in indices {
                // SAFETY: the weight has this panel, whose place is this item's.
                let values = unsafe {
                    self.pack_panel(to.skip(index * len), start, index, &room);
                    to.skip(index * len).typed(DType::I8).slice::<i8>(len)
                };
                let largest = values
                    .iter()
                    .fold(0, |most, it| it.unsigned_abs().max(most));
                is_small.fetch_and(largest <= SMALL, Relaxed);
            }
            Ok(())
        })?;
        // SAFETY: the buffer has one byte after the panels.
        unsafe { *to.skip(panels * len).cast() = u8::from(is_small.into_inner()) };
        Ok(packed)
    }

    pub fn regions(&self) -> Result<Vec<Region>> {
        /// The first block, the count and the length of the whole blocks, and then of the rest.
        fn parts(size: usize, block: usize) -> impl Iterator<Item = [usize; 3]> {
            let parts = [[0, size / block, block], [size / block, 1, size % block]];
            parts.into_iter().filter(|[_, count, len]| count * len > 0)
        }
        let (width, depth) = (self.width, DEPTH);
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
