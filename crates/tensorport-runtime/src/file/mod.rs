//! Files that hold tensors' data, whatever their format.
//!
//! ```
//! # use tensorport_ndarray as _;
//! use tensorport_runtime::{DType, Device, file::DataFile};
//!
//! let file = DataFile::from_bytes("example", &[9, 9, 1, 2, 3, 4]);
//! let x = file.tensor("x", 2, vec![2, 2], DType::U8).load(&Device::auto()?)?;
//! assert_eq!(x.to_vec::<u8>()?, [1, 2, 3, 4]);
//! # Ok::<(), tensorport_runtime::Error>(())
//! ```

mod data;
mod stored;

pub use data::{Bytes, DataFile};
pub use stored::StoredTensor;
pub(crate) use stored::file_error;
