//! The runtime's own behaviour, on the reference plugin and on wrappers around it. What each op
//! computes is the conformance suite's business.

mod chaos;
mod compiled;
mod devices;
mod fallback;
mod files;
mod fused_layers;
mod graphs;
mod guards;
mod interpolation;
mod memory;
mod misuse;
mod one_op;
mod peers;
mod quantized;
mod quantized_graphs;
mod rewrites;
mod saved_graphs;
mod support;
mod tensors;
mod trial;
mod vast;
