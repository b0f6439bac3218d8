//! A custom op: its definition in tensor ops, and a WGSL kernel for wgpu devices.

use tensorport_runtime::plugin::{Backend, Request};
use tensorport_runtime::{CustomOffer, CustomOp, Result, Tensor, TensorFact};
use tensorport_wgpu::wgpu_30::WgslKernel;

/// The unit normals of a `[rings, sides, 3]` grid of positions that closes on itself both ways.
pub struct Normals;

impl CustomOp for Normals {
    fn name(&self) -> String {
        "mesh::normals".into()
    }

    fn output_facts(&self, inputs: &[TensorFact]) -> Result<Vec<TensorFact>> {
        Ok(vec![inputs[0].unify(&"rings,sides,3,f32".parse()?)?])
    }

    fn decompose(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let tangent = |axis| inputs[0].roll(-1, axis)?.sub(inputs[0].roll(1, axis)?);
        let (along, around) = (tangent(0)?, tangent(1)?);
        let term = |shift: isize| along.roll(-shift, 2)?.mul(around.roll(shift, 2)?);
        let cross = term(1)?.sub(term(-1)?)?;
        Ok(vec![cross.div(cross.square()?.sum_keepdim(2)?.sqrt()?)?])
    }

    fn kernel(&self, backend: &dyn Backend, request: &Request) -> Result<CustomOffer> {
        let shape = request.inputs[0].layout.shape();
        let (rings, sides) = (shape[0] as u32, shape[1] as u32);
        WgslKernel::new(
            include_str!("normals.wgsl"),
            [sides.div_ceil(8), rings.div_ceil(8), 1],
        )
        .with_parameters([rings, sides])
        .offer(backend, request)
    }
}
