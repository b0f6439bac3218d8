//! Cases that cut across the families of ops, or that take a program.

mod behaviour;
mod compiled;
mod decoder_attention;
mod edge;
mod hidden_keys;
mod random;
mod size;

use crate::case::Cases;

pub(crate) fn add(cases: &mut Cases, seed: u64) {
    hidden_keys::add(cases);
    decoder_attention::add(cases);
    random::add(cases, seed);
    edge::add(cases);
    behaviour::add(cases);
    compiled::add(cases);
    size::add(cases);
}
