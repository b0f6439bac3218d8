//! An open device, which moves bytes and offers its graph compiler.

use crate::compiler::Compiler;
use crate::subgraph::Subgraph;
use crate::{memory, translate};
use std::sync::Arc;
use tensorport_core::graph::Graph;
use tensorport_core::{
    Backend, Buffer, Claim, DType, GraphCompiler, Kernel, Offer, Request, Result,
};

pub(crate) struct OpenVino {
    pub(crate) compiler: Arc<Compiler>,
    /// Its precision holds every whole number up to this.
    pub(crate) exact: usize,
}

// SAFETY: a buffer has the size that was asked for, and a kernel is a translation of its subgraph.
unsafe impl Backend for OpenVino {
    fn alloc(&self, dtype: DType, len: usize) -> Result<Buffer> {
        memory::allocate(dtype, len)
    }

    unsafe fn write(&self, buffer: &Buffer, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller promised that the bytes fit, and that no other thread uses the buffer.
        unsafe { memory::address(buffer)?.copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    unsafe fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller promised that no other thread writes the buffer.
        let all = unsafe { memory::bytes(buffer)? };
        bytes.copy_from_slice(&all[buffer.dtype().bytes_for(start)..][..bytes.len()]);
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn prepare(&self, _: &Request) -> Result<Offer> {
        Ok(Offer::decline("it runs only compiled functions"))
    }

    fn graph_compiler(&self) -> Option<&dyn GraphCompiler> {
        Some(self)
    }
}

impl GraphCompiler for OpenVino {
    fn claim(&self, graph: &Graph) -> Result<Vec<Claim>> {
        translate::claim(graph, self.exact)
    }

    unsafe fn compile(&self, subgraph: &Graph, parameters: &[&Buffer]) -> Result<Arc<dyn Kernel>> {
        let parameters = parameters.iter().map(|&it| it.clone()).collect();
        let translation = translate::subgraph(subgraph, self.exact)?;
        // SAFETY: the caller promised that nothing writes the parameters while the kernel is in use.
        let kernel = unsafe { Subgraph::new(&self.compiler, translation, parameters) };
        Ok(Arc::new(kernel))
    }
}
