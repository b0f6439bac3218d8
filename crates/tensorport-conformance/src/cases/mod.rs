//! The catalogue of cases, one family a file.

mod attention;
mod behaviour;
mod compiled;
mod edge;
mod elementwise;
mod folds;
mod hidden_keys;
mod indexing;
mod layers;
mod movement;
mod random;
mod size;
mod windows;

use crate::case::{Case, Cases};

pub(crate) fn all(seed: u64) -> Vec<Case> {
    let mut cases = Cases::default();
    elementwise::add(&mut cases);
    movement::add(&mut cases);
    folds::add(&mut cases);
    indexing::add(&mut cases);
    layers::add(&mut cases);
    attention::add(&mut cases);
    hidden_keys::add(&mut cases);
    windows::add(&mut cases);
    random::add(&mut cases, seed);
    edge::add(&mut cases);
    behaviour::add(&mut cases);
    compiled::add(&mut cases);
    size::add(&mut cases);
    cases.0
}

/// `3x4` for `[3, 4]`, as part of a label.
fn label(shape: &[usize]) -> String {
    let sizes: Vec<_> = shape.iter().map(usize::to_string).collect();
    if sizes.is_empty() { "scalar".into() } else { sizes.join("x") }
}

#[cfg(test)]
mod tests;
