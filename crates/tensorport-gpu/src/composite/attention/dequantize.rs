//! Expands i8 keys and values for a prompt, whose GEMMs read each of them many times.
//!
//! A thread has one vector. Only the rows that some query sees are written, as no other is read.

use super::head::Attention;
use super::operands::Operands;
use crate::operand::Matrices;
use crate::plan::{GROUP_SIZE, Pass, Plan, Planned, arguments};
use crate::shader::Shape;
use cubecl::prelude::*;

/// The same operands, with keys and values in the query's dtype.
pub(super) fn run(plan: &mut Plan<'_>, operands: Operands) -> Planned<Operands> {
    if operands.scales.is_none() {
        return Ok(operands);
    }
    let vec_size = operands.vec_size();
    let mut expand = |shape: &[usize], of_values| -> Planned<_> {
        let floats = plan.scratch(operands.query.dtype, shape)?;
        let key_heads = shape[0] * shape[1];
        let vectors = vec![key_heads, operands.keys_seen(), shape[3] / vec_size];
        let groups = vectors.iter().product::<usize>().div_ceil(GROUP_SIZE);
        let args = DequantizeArgs {
            attention: operands.attention([vec_size; 3]),
            vectors,
            gqa_group: operands.heads() / key_heads,
            output: floats.write(vec_size).matrices(),
            of_values,
        };
        let pass = Pass::new(
            "dequantize_cache",
            dequantize_cache::expand,
            GROUP_SIZE,
            args,
        );
        plan.run(pass, groups).map(|()| floats)
    };
    Ok(Operands {
        key: expand(operands.key.shape(), false)?,
        value: expand(operands.value.shape(), true)?,
        scales: None,
        ..operands
    })
}

arguments! {
    struct Dequantize from DequantizeArgs {
        attention: Attention,
        /// `[key heads of all batch entries, keys, vectors in each]`.
        vectors: Shape,
        gqa_group: usize,
        output: Matrices,
    } comptime {
        of_values: bool,
    }
}

#[cube]
fn dequantize_cache(args: &Dequantize) {
    if ABSOLUTE_POS < args.vectors.count {
        let at = args.vectors.coordinates(ABSOLUTE_POS);
        let head = args.attention.head(at[0usize] * args.gqa_group);
        let output = args.output.at(&head.shared);
        let key = at[1usize];
        let column = at[2usize] * output.memory.vec_size().comptime();
        if key < head.length {
            let position = output.position(head.skipped + key, column);
            if comptime![args.of_values] {
                let floats = args.attention.load_value(&head, key, column);
                output.memory.store_vector::<f32>(position, &floats);
            } else {
                let floats = args.attention.load_key(&head, key, column);
                output.memory.store_vector::<f32>(position, &floats);
            }
        }
    }
}
