//! The suite passes the reference plugin, and fails those with planted faults.

mod faults;
mod graph_compiler;
mod partition;
mod rounding;
mod running;

use tensorport_ndarray as _;

tensorport_conformance::conformance_test!(the_reference_plugin_conforms, "ndarray");
