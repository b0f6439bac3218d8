//! One file's header: its version, its metadata, and where each tensor's data lies.

use crate::error::{Cause, Result, quoted};
use crate::tensor_info::{MAX_RANK, TensorInfo};
use crate::tensor_type::TensorType;
use crate::value::{FromValue, Value};
use crate::wire::Cursor;
use std::collections::HashSet;

pub(crate) const MAGIC: &[u8; 4] = b"GGUF";
const DEFAULT_ALIGNMENT: u64 = 32;

const MOST_KEYS: usize = 1 << 16;
const MOST_TENSORS: usize = 1 << 20;
/// An entry with an empty name, and a value of one byte or no axes.
const SMALLEST_KEY: usize = 8 + 4 + 1;
const SMALLEST_TENSOR: usize = 8 + 4 + 4 + 8;

pub(crate) struct Header {
    pub(crate) version: u32,
    pub(crate) metadata: Vec<(String, Value)>,
    /// Each with the position of its data in the file.
    pub(crate) tensors: Vec<(TensorInfo, u64)>,
}

impl Header {
    /// Parses the `start` of a file, and checks it against the file's `size`.
    pub(crate) fn parse(start: &[u8], size: u64) -> Result<Self, Cause> {
        if !start.starts_with(MAGIC) {
            return Err(Cause::NotGguf(identify(start)));
        }
        let mut cursor = Cursor::new(start, size);
        cursor.position = MAGIC.len();
        let version = match cursor.scalar::<u32>()? {
            version @ (2 | 3) => version,
            version if matches!(version.swap_bytes(), 1..=3) => return Err(Cause::BigEndian),
            version => return Err(Cause::Version(version)),
        };
        let tensors = count(&mut cursor, "tensors", SMALLEST_TENSOR, MOST_TENSORS)?;
        let keys = count(&mut cursor, "keys", SMALLEST_KEY, MOST_KEYS)?;
        let metadata = read_metadata(&mut cursor, keys)?;
        let tensors = read_tensors(&mut cursor, tensors, alignment(&metadata)?, size)?;
        Ok(Self {
            version,
            metadata,
            tensors,
        })
    }
}

/// What a file without the magic seems to be.
fn identify(start: &[u8]) -> &'static str {
    match start {
        [] => "it is empty",
        _ if MAGIC.starts_with(start) => "it is truncated",
        _ if start.starts_with(b"version https://git-lfs") => {
            "it is a Git LFS pointer; fetch the file itself with `git lfs pull`"
        }
        [b'l', b'm', b'g', b'g', ..]
        | [b'f', b'm', b'g', b'g', ..]
        | [b't', b'j', b'g', b'g', ..] => {
            "it is in one of the GGML formats that came before GGUF; convert the model again"
        }
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => "it is a safetensors file; name its folder instead",
        _ if start.trim_ascii_start().starts_with(b"<") => {
            "it is an HTML page, which a download saved in place of the file"
        }
        _ => "it does not start with `GGUF`",
    }
}

fn count(cursor: &mut Cursor, items: &str, item_bytes: usize, most: usize) -> Result<usize, Cause> {
    cursor.subject = format!("its count of {items}");
    let count: u64 = cursor.scalar()?;
    cursor.subject = format!("its count of {count} {items}");
    match cursor.room_for(count, item_bytes)? {
        count if count > most => Err(cursor.corrupt(format!("is above the limit of {most}"))),
        count => Ok(count),
    }
}

/// The name of a key or a tensor, which becomes the cursor's subject.
fn read_name<'a>(cursor: &mut Cursor<'a>, kind: &str) -> Result<&'a str, Cause> {
    let name = match str::from_utf8(cursor.string()?) {
        Ok("") => return Err(cursor.corrupt("is empty")),
        Err(_) => return Err(cursor.corrupt("is not UTF-8")),
        Ok(name) => name,
    };
    cursor.subject = format!("the {kind} {}", quoted(name));
    Ok(name)
}

fn read_metadata(cursor: &mut Cursor, count: usize) -> Result<Vec<(String, Value)>, Cause> {
    let (mut metadata, mut keys) = (Vec::new(), HashSet::new());
    for number in 1..=count {
        cursor.subject = format!("the name of key {number} of {count}");
        let key = read_name(cursor, "key")?;
        if !keys.insert(key) {
            return Err(cursor.corrupt("appears twice"));
        }
        metadata.push((key.into(), cursor.value()?));
    }
    Ok(metadata)
}

pub(crate) fn find<'a>(metadata: &'a [(String, Value)], key: &str) -> Option<&'a Value> {
    metadata.iter().find(|it| it.0 == key).map(|it| &it.1)
}

/// The data, and each tensor in it, starts at a multiple of this.
pub(crate) fn alignment(metadata: &[(String, Value)]) -> Result<u64, Cause> {
    let Some(value) = find(metadata, "general.alignment") else {
        return Ok(DEFAULT_ALIGNMENT);
    };
    let alignment = u32::from_value(value).filter(|it| it.is_power_of_two());
    alignment.map(u64::from).ok_or_else(|| {
        let found = value.summary();
        Cause::Corrupt(format!(
            "`general.alignment` is {found}, not a power of two"
        ))
    })
}

/// A tensor, and its offset within the data.
fn read_tensor(cursor: &mut Cursor) -> Result<(TensorInfo, u64), Cause> {
    let name = read_name(cursor, "tensor")?;
    let rank: u32 = cursor.scalar()?;
    if rank as usize > MAX_RANK {
        return Err(cursor.corrupt(format!("has {rank} axes, and the limit is {MAX_RANK}")));
    }
    let sizes = cursor.scalars::<u64>(rank.into())?.into_iter().rev();
    let shape: Result<Vec<usize>, _> = sizes.map(usize::try_from).collect();
    let shape = shape.map_err(|_| cursor.corrupt("is too large"))?;
    let id = cursor.scalar()?;
    let tensor_type = TensorType::from_id(id).ok_or_else(|| Cause::UnknownType {
        tensor: name.into(),
        id,
    })?;
    Ok((TensorInfo::new(name, shape, tensor_type)?, cursor.scalar()?))
}

/// As in llama.cpp, each tensor must start where the one before it ends, padded. So a wrong shape,
/// type or offset is noticed, and no bytes are loaded twice.
fn read_tensors(
    cursor: &mut Cursor,
    count: usize,
    alignment: u64,
    size: u64,
) -> Result<Vec<(TensorInfo, u64)>, Cause> {
    let (mut tensors, mut next) = (Vec::new(), 0u128);
    for number in 1..=count {
        cursor.subject = format!("the name of tensor {number} of {count}");
        let (info, offset) = read_tensor(cursor)?;
        if u128::from(offset) != next {
            return Err(cursor.corrupt(format!(
                "has the offset {offset}, but the tensors before it end at {next}"
            )));
        }
        next += (info.bytes() as u128).next_multiple_of(alignment.into());
        tensors.push((info, offset));
    }
    let data_start = (cursor.position as u64).next_multiple_of(alignment);
    // A count that is too low would shift all the data.
    if read_tensor(cursor).is_ok_and(|(_, offset)| u128::from(offset) == next) {
        return Err(cursor.corrupt(format!("is beyond its count of {count} tensors")));
    }
    if let Some((last, offset)) = tensors.last() {
        let needed = u128::from(data_start) + u128::from(*offset) + last.bytes() as u128;
        if needed > size.into() {
            let what = "the data of its tensors".into();
            return Err(Cause::Truncated { what, size, needed });
        }
    }
    tensors.iter_mut().for_each(|it| it.1 += data_start);
    Ok(tensors)
}
