//! Flash attention with online softmax: scores exist for one tile of keys at a time.
//!
//! A thread takes an item, which is some queries of all the heads that share a key head (GQA), so
//! those heads read each key once. The item's rows go through the heads for one query, and then on
//! to the next query. [`items`] cuts a launch into items, and [`flash`] computes one. An item starts at
//! the first key of its first query's window, and i8 keys and values are dequantised tile by tile.

mod cached;
mod flash;
mod items;
mod softmax;

pub use items::Attention;
