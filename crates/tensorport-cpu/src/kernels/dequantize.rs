//! `Dequantize` and `QuantizedRows`. Threads share the rows of the result.
//!
//! A table is read packed if a linear layer has packed it, as with a tied embedding. A lookup
//! gains nothing from that form, so it never packs one itself.

use super::operands::{first_element, last, read_indices};
use crate::memory::Scratch;
use crate::{cpu::Cpu, qgemm::Weight, transfer::transfer};
use tensorport_core::{BlockFormat, DType, Kernel, Launch, Request, Result};

pub struct Dequantize {
    cpu: Cpu,
    format: BlockFormat,
    table: Weight,
}

impl Dequantize {
    pub fn new(cpu: Cpu, request: &Request, format: BlockFormat) -> Option<Self> {
        let table = Weight::new(&cpu, format, request, 0)?;
        Some(Self { cpu, format, table })
    }
}

impl Kernel for Dequantize {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        let (table, request) = (self.table.bind(launch)?, launch.request());
        let indices = match request.op.checks_indices() {
            // SAFETY: the launch's second input is indices, written.
            true => Some(unsafe { read_indices(launch, "quantized-rows", self.table.n)? }),
            false => None,
        };
        let [m, k] = last(request.outputs[0].layout.shape(), 1);
        let out = first_element(launch.outputs()[0], &request.outputs[0])?.pitched(k);
        self.cpu.threads.run(m, 2 * k, &|rows| {
            let [bytes] = last(request.inputs[0].layout.shape(), 1);
            let (room, floats) = (
                Scratch::new(DType::U8, bytes)?,
                Scratch::new(DType::F32, k)?,
            );
            // SAFETY: each row is within the table, the scratch memory holds one of its rows in
            // either form, and these rows of the result are this item's.
            unsafe {
                floats.ptr.cast::<f32>().write_bytes(0, k);
                for row in rows {
                    let blocks = table.row(indices.as_ref().map_or(row, |it| it[row]), room.ptr);
                    expand(
                        self.format,
                        blocks,
                        std::slice::from_raw_parts_mut(floats.ptr.cast(), k),
                    );
                    transfer(
                        self.cpu.level,
                        out.at(row, 0),
                        floats.ptr.pitched(k),
                        (1, k),
                    );
                }
            }
            Ok(())
        })
    }

    fn packing(&self, input: usize) -> Option<&'static str> {
        (input == self.table.input).then_some(self.table.packing)
    }
}

/// The format's definition, compiled for each format so that its offsets are constants.
fn expand(format: BlockFormat, blocks: &[u8], weights: &mut [f32]) {
    macro_rules! among {
        ($($name:ident)*) => {
            match format {
                $(BlockFormat::$name => {
                    const { BlockFormat::$name.layout() }.dequantize(blocks, weights)
                })*
                _ => format.layout().dequantize(blocks, weights),
            }
        };
    }
    among!(Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4);
}
