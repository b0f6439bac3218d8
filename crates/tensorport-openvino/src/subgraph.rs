//! A subgraph as a kernel: one inference of its model, on the launch's own buffers.

use crate::api::Binding;
use crate::compiler::{Compiler, Loaded, Slot};
use crate::ir::{Constant, Edge, Ir};
use crate::memory;
use crate::translate::{Translation, is_rounded};
use std::sync::Arc;
use tensorport_core::{Buffer, Error, Kernel, Launch, Result};

pub(crate) struct Subgraph {
    compiler: Arc<Compiler>,
    slot: Arc<Slot>,
    ir: Ir,
    parameters: Vec<Buffer>,
    index_limits: Vec<usize>,
    exact: usize,
}

impl Subgraph {
    /// # Safety
    /// Nothing writes the parameters while the result is in use.
    pub(crate) unsafe fn new(
        compiler: &Arc<Compiler>,
        translation: Translation,
        parameters: Vec<Buffer>,
    ) -> Self {
        let Translation {
            ir,
            index_limits,
            exact,
        } = translation;
        let largest = parameters.iter().max_by_key(|it| it.capacity());
        Self {
            compiler: compiler.clone(),
            slot: compiler.slot(largest.map(Buffer::id), ir.weight_bytes),
            ir,
            parameters,
            index_limits,
            exact,
        }
    }

    fn load(&self) -> Result<Arc<Loaded>> {
        self.compiler.load(&self.slot, &self.ir.xml, |weights| {
            (self.ir.constants.iter())
                .try_for_each(|(range, it)| self.fill(&mut weights[range.clone()], it))
        })
    }

    fn fill(&self, bytes: &mut [u8], constant: &Constant) -> Result<()> {
        match *constant {
            Constant::Bytes(ref literal) => bytes.copy_from_slice(literal),
            Constant::Parameter(at) if is_rounded(self.parameters[at].dtype()) => {
                // SAFETY: whoever made this kernel promised that nothing writes its parameters.
                let values = unsafe { memory::rounded(&self.parameters[at])? };
                let places = bytes.as_chunks_mut().0.iter_mut();
                places
                    .zip(values)
                    .for_each(|(place, it)| *place = it.to_ne_bytes());
            }
            Constant::Parameter(at) => {
                // SAFETY: whoever made this kernel promised that nothing writes its parameters.
                let stored = unsafe { memory::bytes(&self.parameters[at])? };
                bytes.copy_from_slice(&stored[..bytes.len()]);
            }
        }
        Ok(())
    }
}

impl Kernel for Subgraph {
    unsafe fn launch(&self, launch: &Launch<'_>) -> Result<()> {
        // An edge has floats of its own if its elements are rounded, or if it is a gather's indices.
        let (mut given, mut returned) = (Vec::new(), Vec::new());
        let mut inputs = Vec::with_capacity(self.ir.inputs.len());
        for (edge, &buffer) in self.ir.inputs.iter().zip(launch.inputs()) {
            let mut data = memory::address(buffer)?;
            if is_rounded(buffer.dtype()) {
                // SAFETY: the caller promised that nothing writes an input.
                let mut floats =
                    Vec::from_iter(unsafe { memory::rounded(buffer)? }.take(edge.len()));
                data = floats.as_mut_ptr().cast();
                given.push(floats);
            }
            inputs.push(edge.bind(data));
        }
        let mut outputs = Vec::with_capacity(self.ir.outputs.len());
        for (at, edge) in self.ir.outputs.iter().enumerate() {
            match launch.outputs().get(at) {
                Some(it) if !is_rounded(it.dtype()) => {
                    outputs.push(edge.bind(memory::address(it)?))
                }
                _ => {
                    let mut floats = vec![0f32; edge.len()];
                    outputs.push(edge.bind(floats.as_mut_ptr().cast()));
                    returned.push((at, floats));
                }
            }
        }
        let model = self.load()?;
        // SAFETY: the model's edges are the launch's dense operands and then the indices, and each
        // is bound to memory of its size. The caller promised that the outputs are this call's.
        model.with_request(|it| unsafe { it.infer(&inputs, &outputs) })?;
        for (at, floats) in returned {
            let Some(output) = launch.outputs().get(at) else {
                expect_within(
                    &floats,
                    self.index_limits[at - launch.outputs().len()],
                    self.exact,
                )?;
                continue;
            };
            let start = memory::address(output)?.cast::<i64>();
            for (position, value) in floats.into_iter().enumerate() {
                // SAFETY: the only rounded results are i64, and the buffer holds that many.
                unsafe { start.add(position).write(value as i64) };
            }
        }
        Ok(())
    }

    fn compile(&self) -> Result<()> {
        self.load().map(drop)
    }
}

impl Edge {
    fn len(&self) -> usize {
        self.dims.iter().product::<i64>() as usize
    }

    fn bind(&self, data: *mut u8) -> Binding<'_> {
        let (element, dims) = (self.element, &self.dims[..]);
        Binding {
            element,
            dims,
            data,
        }
    }
}

fn expect_within(indices: &[f32], size: usize, exact: usize) -> Result<()> {
    match indices.iter().find(|&it| !(0.0..size as f32).contains(it)) {
        None => Ok(()),
        Some(&index) => Err(Error::IndexOutOfRange {
            op: "gather",
            index: (index.abs() < exact as f32).then_some(index as i64),
            size: Some(size),
        }),
    }
}
