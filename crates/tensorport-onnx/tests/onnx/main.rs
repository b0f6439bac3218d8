//! The importer through its API, on models that the tests build and on ONNX's own cases.

mod node_cases;
