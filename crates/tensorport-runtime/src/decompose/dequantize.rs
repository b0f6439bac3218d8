//! Expanding blocks as their [`BlockLayout`] says: bytes are gathered, shifted and masked, and the
//! bits are looked up in a table.

use super::slabs::by_slabs;
use crate::lower::run;
use crate::ops::map;
use crate::{BlockFormat, DType, Result, Tensor};
use tensorport_core::Op;
use tensorport_core::quant::{BitField, Bits, BlockLayout, Integers, Packing, Scale};

/// Runs [`Op::Dequantize`] on the rows of `bytes`, of any rank, each of which has `len` weights.
pub(super) fn expanded(
    bytes: &Tensor,
    format: BlockFormat,
    len: usize,
    dtype: DType,
) -> Result<Tensor> {
    let (leading, row) = bytes.shape().split_at(bytes.rank() - 1);
    let rows = leading.iter().product();
    let matrix = bytes.reshaped(&[rows, row[0]])?;
    run(
        &Op::Dequantize(format),
        &[&matrix],
        &[],
        &[rows, len],
        dtype,
    )?
    .reshaped(&[leading, &[len]].concat())
}

pub(super) fn dequantize(bytes: &Tensor, format: BlockFormat, dtype: DType) -> Result<Tensor> {
    let layout = format.layout();
    let blocks = bytes.size_at(1) / layout.bytes;
    let len = blocks * layout.len;
    by_slabs(0, bytes.size_at(0), len, |start, rows| {
        let slab = bytes.narrow(0, start, rows)?;
        weights(
            &slab.reshaped(&[rows, blocks, layout.bytes])?,
            &layout,
            dtype,
        )?
        .reshaped(&[rows, len])
    })
}

/// The weights of `[rows, blocks, bytes]`, as `[rows, blocks, groups, weights]`.
fn weights(blocks: &Tensor, layout: &BlockLayout, dtype: DType) -> Result<Tensor> {
    let groups = layout.len / layout.group;
    let of_groups = |scale, factors: Option<Integers>| {
        let scale = read_scale(blocks, scale)?;
        match factors {
            Some(factors) => scale.mul(read_integers(blocks, factors, groups)?),
            None => Ok(scale),
        }?
        .unsqueeze(3)
    };
    let scales = of_groups(layout.scale, layout.group_scales)?;
    let grouped = [blocks.size_at(0), blocks.size_at(1), groups, layout.group];
    let codes = read_integers(blocks, layout.codes, layout.len)?.reshaped(&grouped)?;
    let Some(min) = layout.min else {
        let args = [&scales, &codes].map(Into::into);
        return map(&args, dtype, |x| x[0] * x[1]);
    };
    let mins = of_groups(Scale::F16(min), layout.group_mins)?;
    let args = [&scales, &codes, &mins].map(Into::into);
    map(&args, dtype, |x| x[0] * x[1] + x[2])
}

/// Each block's scale, as f32 `[rows, blocks, 1]`.
fn read_scale(blocks: &Tensor, scale: Scale) -> Result<Tensor> {
    let whole = |byte| BYTES.locate(byte);
    match scale {
        Scale::F16(at) => {
            let bits = read_bits(blocks, &[[whole(at), whole(at + 1)]])?;
            map(&[(&bits).into()], DType::F32, |x| {
                x[0].cast(DType::U16).bitcast(DType::F16)
            })
        }
        Scale::Exponent(at) => {
            let bits = read_field(blocks, &[(whole(at), 0)])?;
            look_up(&bits, |byte| Scale::Exponent(0).read(&[byte]))
        }
    }
}

/// A block's plain bytes.
const BYTES: BitField = BitField {
    offset: 0,
    width: 8,
    run: 1,
};

/// Each block's `count` integers, as f32 `[rows, blocks, count]`.
fn read_integers(blocks: &Tensor, integers: Integers, count: usize) -> Result<Tensor> {
    let places = Vec::from_iter((0..count).map(|i| integers.packing.locate(i)));
    let unpacked = Integers {
        packing: Packing::Fields(BYTES, None),
        ..integers
    };
    // A table of meanings may be no longer than the bits can count.
    let [low, high] = places[0];
    let mask = u8::MAX >> (8 - low.width - high.width);
    look_up(&read_bits(blocks, &places)?, |byte| {
        unpacked.read_f32(&[byte & mask], 0)
    })
}

fn look_up(bytes: &Tensor, meaning: impl Fn(u8) -> f32) -> Result<Tensor> {
    let table = Vec::from_iter((0..=u8::MAX).map(meaning));
    Tensor::from_slice(&table, [table.len()], bytes.device())?.index_select(0, bytes)
}

/// The u32 that the low and the high bits of each place make in each block.
fn read_bits(blocks: &Tensor, places: &[[Bits; 2]]) -> Result<Tensor> {
    let lows = Vec::from_iter(places.iter().map(|&[low, _]| (low, 0)));
    let highs = Vec::from_iter(places.iter().map(|&[low, high]| (high, low.width)));
    let bits = read_field(blocks, &lows)?;
    match highs.iter().any(|(high, _)| high.width > 0) {
        true => bits.bitwise_or(read_field(blocks, &highs)?),
        false => Ok(bits),
    }
}

/// These bits of each block as u32, each moved to start at the position beside it.
fn read_field(blocks: &Tensor, fields: &[(Bits, usize)]) -> Result<Tensor> {
    let row = |number: fn(&(Bits, usize)) -> usize| {
        let numbers = Vec::from_iter(fields.iter().map(|field| number(field) as u32));
        Tensor::from_slice(&numbers, [numbers.len()], blocks.device())
    };
    let bytes = blocks.index_select(2, &row(|(bits, _)| bits.byte)?)?;
    let shifts = row(|(bits, _)| bits.shift)?;
    let masks = row(|(bits, _)| bits.mask().into())?;
    let positions = row(|&(_, position)| position)?;
    let args = [&bytes, &shifts, &masks, &positions].map(Into::into);
    map(&args, DType::U32, |x| {
        (x[0].cast(DType::U32) >> x[1] & x[2]) << x[3]
    })
}
