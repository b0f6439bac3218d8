//! NumPy's file of one array.

use anyhow::{Context, Result, bail, ensure};
use npyz::{Endianness, NpyHeader, Order, TypeStr, WriteOptions, WriterBuilder};
use std::io::{BufRead, Read, Write};
use tensorport::{DType, Device, Tensor};

/// NumPy refuses a longer header too.
const LONGEST_HEADER: u64 = 10_000;

/// NumPy's name for each dtype, without the byte order.
const DTYPES: [(&str, DType); 12] = [
    ("b1", DType::Bool),
    ("u1", DType::U8),
    ("u2", DType::U16),
    ("u4", DType::U32),
    ("u8", DType::U64),
    ("i1", DType::I8),
    ("i2", DType::I16),
    ("i4", DType::I32),
    ("i8", DType::I64),
    ("f2", DType::F16),
    ("f4", DType::F32),
    ("f8", DType::F64),
];

pub fn read(mut file: impl BufRead, device: &Device) -> Result<Tensor> {
    let header = read_header(&mut file)?;
    let npyz::DType::Plain(name) = header.dtype() else {
        bail!("it holds records, not numbers");
    };
    let (_, dtype) = (DTYPES.into_iter())
        .find(|(known, _)| name.to_string()[1..] == **known)
        .with_context(|| format!("tensors lack NumPy's type `{name}`"))?;
    let sizes = header.shape().iter().map(|&size| usize::try_from(size));
    let mut shape = sizes.collect::<Result<Vec<_>, _>>()?;
    let len = dtype.bytes_for(shape.iter().fold(1, |all, &size| size.saturating_mul(all)));

    // One byte more reaches the end of a zip's entry, where its checksum is checked.
    let mut bytes = Vec::new();
    (file.take((len as u64).saturating_add(1))).read_to_end(&mut bytes)?;
    let found = bytes.len();
    ensure!(
        found >= len,
        "it is truncated: {dtype}{shape:?} needs {len} bytes, but it has {found}"
    );
    bytes.truncate(len);
    if name.endianness() == Endianness::Big {
        (bytes.chunks_mut(dtype.bytes_for(1))).for_each(<[u8]>::reverse);
    }
    if header.order() == Order::C {
        return Ok(Tensor::from_bytes(&bytes, shape, dtype, device)?);
    }
    shape.reverse();
    let axes = Vec::from_iter((0..shape.len()).rev());
    let transposed = Tensor::from_bytes(&bytes, shape, dtype, device)?;
    Ok(transposed.permute(&axes[..])?.contiguous()?)
}

/// npyz trusts the header's length, and its parser backtracks at each level of brackets.
fn read_header(file: &mut impl BufRead) -> Result<NpyHeader> {
    let mut header = Vec::new();
    file.take(12).read_to_end(&mut header)?;
    let (start, len) = match *header.strip_prefix(b"\x93NUMPY").unwrap_or_default() {
        [1, _, a, b, _, _] => (10, u64::from(u16::from_le_bytes([a, b]))),
        [_, _, a, b, c, d] => (12, u64::from(u32::from_le_bytes([a, b, c, d]))),
        _ => bail!("it is not a .npy file"),
    };
    ensure!(len <= LONGEST_HEADER, "its header claims {len} bytes");
    (file.take((start + len).saturating_sub(12))).read_to_end(&mut header)?;
    let brackets = header[12..].iter().filter(|byte| b"([{".contains(byte));
    ensure!(brackets.count() <= 2, "it holds records, not numbers");
    NpyHeader::from_reader(&header[..]).context("its header is damaged")
}

/// NumPy has no bf16, so that is written as f32, which holds it exactly.
pub fn write(tensor: &Tensor, mut file: impl Write) -> Result<()> {
    let Some((name, _)) = DTYPES.iter().find(|entry| entry.1 == tensor.dtype()) else {
        return write(&tensor.to_dtype(DType::F32)?, file);
    };
    let order = if name.ends_with('1') { '|' } else { '<' };
    let shape = Vec::from_iter(tensor.shape().iter().map(|&size| size as u64));
    WriteOptions::new_header_only()
        .dtype(npyz::DType::Plain(
            format!("{order}{name}").parse::<TypeStr>()?,
        ))
        .shape(&shape)
        .writer(&mut file)
        .write_header_only()?;
    Ok(file.write_all(&tensor.to_bytes()?)?)
}
