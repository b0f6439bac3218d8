//! Checking a tensor's message, in any of its encodings, against the size that it claims.

use super::external::Folder;
use super::initializer::{Data, Initializer};
use super::proto::{EXTERNAL, SparseTensorProto, TensorProto};
use super::source::{Checked, ModelBytes};
use super::types::ElementType;
use bytemuck::cast_slice;
use std::cell::{Cell, OnceCell};
use tensorport_runtime::DType;

/// The bytes that all of a model's sparse tensors may take once they are dense.
const MAX_DENSIFIED: usize = 1 << 30;

pub struct TensorReader<'a> {
    source: &'a ModelBytes,
    folder: OnceCell<Checked<Folder>>,
    densified: Cell<usize>,
}

impl<'a> TensorReader<'a> {
    pub fn new(source: &'a ModelBytes) -> Self {
        Self {
            source,
            folder: OnceCell::new(),
            densified: Cell::new(0),
        }
    }

    /// A tensor of a type that we lack is refused only when it is loaded.
    pub fn dense(&self, proto: &TensorProto) -> Checked<Initializer> {
        let read = || {
            let mut tensor = without_data(proto, &proto.dims)?;
            if let Some(bits) = tensor.element.bits() {
                tensor.data = self.data(proto, bits, tensor.byte_len())?;
            }
            Checked::Ok(tensor)
        };
        read().map_err(|reason| format!("tensor `{}`: {reason}", proto.name))
    }

    pub fn sparse(&self, proto: &SparseTensorProto) -> Checked<Initializer> {
        let (Some(values), Some(indices)) = (&proto.values, &proto.indices) else {
            return Err("a sparse tensor lacks its values or its indices".into());
        };
        let read = || {
            let mut tensor = without_data(values, &proto.dims)?;
            let dense = self.densify(&tensor, &self.dense(values)?, &self.dense(indices)?)?;
            tensor.data = Data::Memory(dense.into());
            Checked::Ok(tensor)
        };
        read().map_err(|reason| format!("sparse tensor `{}`: {reason}", values.name))
    }

    fn data(&self, proto: &TensorProto, bits: usize, len: usize) -> Checked<Data> {
        if proto.data_location == EXTERNAL {
            return self.folder()?.locate(proto, len);
        }
        let (found, data) = if proto.raw_data.is_empty() {
            let bytes = typed_data(proto, bits.div_ceil(8));
            (bytes.len(), Data::Memory(bytes.into()))
        } else {
            (proto.raw_data.len(), self.source.keep(&proto.raw_data))
        };
        if found != len {
            let (element, dims) = (ElementType(proto.data_type), &proto.dims);
            return Err(format!(
                "{element}{dims:?} needs {len} bytes, but it has {found}"
            ));
        }
        Ok(data)
    }

    fn folder(&self) -> Checked<&Folder> {
        let path = (self.source.path())
            .ok_or("its data is external, so the model must be opened from its file")?;
        let find = || Folder::of(path).map_err(|error| error.to_string());
        self.folder.get_or_init(find).as_ref().map_err(Clone::clone)
    }

    /// `indices` holds a flat position for each value, or a row of coordinates.
    fn densify(
        &self,
        tensor: &Initializer,
        values: &Initializer,
        indices: &Initializer,
    ) -> Checked<Vec<u8>> {
        let (Some(dtype), Some(DType::I64)) = (values.element.dtype(), indices.element.dtype())
        else {
            return Err(format!("it has {values:?} and {indices:?}"));
        };
        let sizes = match *indices.shape() {
            [count] if count == values.numel() => &[tensor.numel()][..],
            [count, rank @ (1..)] if (count, rank) == (values.numel(), tensor.shape.len()) => {
                tensor.shape()
            }
            _ => return Err(format!("{indices:?} does not index {values:?}")),
        };
        let len = tensor.byte_len();
        self.densified.update(|total| total.saturating_add(len));
        if self.densified.get() > MAX_DENSIFIED {
            return Err("the model's sparse tensors pass the limit of 1 GiB once dense".into());
        }
        let mut dense = bytemuck::try_zeroed_vec::<u8>(len).map_err(|()| "out of memory")?;
        let bytes = |tensor: &Initializer| tensor.bytes().map_err(|error| error.to_string());
        let (width, values, indices) = (dtype.bytes_for(1), bytes(values)?, bytes(indices)?);
        let rows = indices.as_chunks::<8>().0.chunks(sizes.len());
        for (value, row) in values.chunks(width).zip(rows) {
            let mut position = 0;
            for (&index, &size) in row.iter().zip(sizes) {
                let index = i64::from_le_bytes(index);
                let within = usize::try_from(index).ok().filter(|&index| index < size);
                let within = within.ok_or_else(|| format!("index {index} is out of range"))?;
                position = position * size + within;
            }
            dense[position * width..][..width].copy_from_slice(value);
        }
        Ok(dense)
    }
}

fn without_data(proto: &TensorProto, dims: &[i64]) -> Checked<Initializer> {
    let element = ElementType(proto.data_type);
    if element.0 == 0 {
        return Err("it has no element type".into());
    }
    let shape: Option<Vec<usize>> = dims.iter().map(|&size| size.try_into().ok()).collect();
    // With zeros taken as ones, no partial product overflows either.
    let fits = |shape: &Vec<usize>| {
        let width = element.bits().unwrap_or(8).div_ceil(8);
        let times = |bytes: usize, &size: &usize| bytes.checked_mul(size.max(1));
        shape.iter().try_fold(width, times).is_some()
    };
    Ok(Initializer {
        name: proto.name.clone(),
        element,
        shape: (shape.filter(fits)).ok_or_else(|| format!("its shape {dims:?} is impossible"))?,
        data: Data::Memory(Default::default()),
    })
}

/// Integers of all widths share three fields, and so do the bits of f16 and bf16.
fn typed_data(proto: &TensorProto, width: usize) -> Vec<u8> {
    let low_bytes = |wide: &[u8], step: usize| -> Vec<u8> {
        let elements = wide.chunks(step).flat_map(|element| &element[..width]);
        elements.copied().collect()
    };
    match ElementType(proto.data_type).dtype() {
        Some(DType::F32) => cast_slice(&proto.float_data).to_vec(),
        Some(DType::F64) => cast_slice(&proto.double_data).to_vec(),
        Some(DType::I64) => cast_slice(&proto.int64_data).to_vec(),
        Some(DType::U32 | DType::U64) => low_bytes(cast_slice(&proto.uint64_data), 8),
        _ => low_bytes(cast_slice(&proto.int32_data), 4),
    }
}
