//! The CUDA plugin as a shared library. It takes another name, because the command links `cuda`.

use tensorport_cuda as _;

tensorport_abi::export_plugin!("cuda" as "cuda-shared");
