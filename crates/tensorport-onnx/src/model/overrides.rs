//! Inputs that have an initialiser as their default.
//!
//! Old files list every weight so. They are constants until a call gives one, and the graph is then
//! built again for that set of inputs.

use crate::error::Result;
use crate::file::Graph;
use crate::program::{Block, CustomOps, Initializers, build};
use crate::segment::Settings;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub(super) struct Overrides {
    graph: Graph,
    custom: CustomOps,
    built: Mutex<Built>,
}

#[derive(Default)]
struct Built {
    initializers: Initializers,
    blocks: FxHashMap<Vec<usize>, Arc<Block>>,
}

impl Overrides {
    pub fn new(graph: Graph, custom: CustomOps) -> Self {
        let built = Mutex::default();
        Self {
            graph,
            custom,
            built,
        }
    }

    /// The block that also takes those of the graph's overridable inputs that have these positions.
    pub fn block(&self, given: Vec<usize>, settings: &Arc<Settings>) -> Result<Arc<Block>> {
        let Built {
            initializers,
            blocks,
        } = &mut *self.built.lock();
        if let Some(block) = blocks.get(&given) {
            return Ok(block.clone());
        }
        let ports = Vec::from_iter(given.iter().map(|&at| &self.graph.overridable[at]));
        let block = build(
            &self.graph,
            &ports,
            &self.custom,
            settings,
            Some(initializers),
        )?;
        Ok(blocks.entry(given).or_insert(block.into()).clone())
    }
}
