//! The CPU plugin as a shared library. It takes another name, because the command links `cpu`.

use tensorport_cpu as _;

tensorport_abi::export_plugin!("cpu" as "cpu-shared");
