//! The importer through its API, on models that the tests build and on ONNX's own cases.

mod bad_files;
mod batch_norm;
mod control;
mod external_data;
mod functions;
mod microsoft;
mod model;
mod node_cases;
mod ops;
mod quantized;
mod seeded;
mod symbols;
mod text;
