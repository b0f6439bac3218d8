//! Embedders, as sentence-transformers runs them.
