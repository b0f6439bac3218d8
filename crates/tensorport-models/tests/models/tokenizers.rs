//! Tokenizers, as transformers loads them.
