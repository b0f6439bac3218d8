//! Requests, and the layouts in them.

use super::{Arena, value};
use crate::sys;
use tensorport_core::{Layout, Operand, Request, Result};

pub fn encode(request: &Request, arena: &mut Arena) -> Result<*const sys::Request> {
    let [inputs, outputs] = [&request.inputs, &request.outputs].map(|operands| {
        let encode = |it: &Operand| sys::Operand {
            dtype: it.dtype as sys::Dtype,
            layout: encode_layout(&it.layout, arena),
        };
        let operands = operands.iter().map(encode).collect();
        arena.list(operands)
    });
    let encoded = sys::Request {
        size: size_of::<sys::Request>(),
        op: value::encode(&request.op, arena)?,
        inputs,
        input_count: request.inputs.len(),
        outputs,
        output_count: request.outputs.len(),
    };
    Ok(arena.one(encoded))
}

pub unsafe fn decode(encoded: *const sys::Request) -> Result<Request> {
    // SAFETY: the caller promised a request, whose counts and ranks are true.
    unsafe {
        let decode = |it: &sys::Operand| {
            Ok(Operand::new(
                super::dtype(it.dtype)?,
                decode_layout(&it.layout)?,
            ))
        };
        let operands = |start, count| {
            super::list(start, count)
                .iter()
                .map(decode)
                .collect::<Result<_>>()
        };
        let encoded = super::sized(encoded);
        Ok(Request::new(
            value::decode(encoded.op)?,
            operands(encoded.inputs, encoded.input_count)?,
            operands(encoded.outputs, encoded.output_count)?,
        ))
    }
}

pub fn encode_layout(layout: &Layout, arena: &mut Arena) -> sys::Layout {
    sys::Layout {
        rank: layout.rank(),
        shape: arena.list(layout.shape().to_vec()),
        strides: arena.list(layout.strides().to_vec()),
        offset: layout.offset(),
    }
}

pub unsafe fn decode_layout(encoded: &sys::Layout) -> Result<Layout> {
    let sys::Layout {
        rank,
        shape,
        strides,
        offset,
    } = *encoded;
    // SAFETY: the caller promised a size and a stride for each axis.
    unsafe { Layout::new(super::list(shape, rank), super::list(strides, rank), offset) }
}
