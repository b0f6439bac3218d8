//! Reads and writes GGUF files: their metadata and their tensors.
