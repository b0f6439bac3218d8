//! The linear layers of decoders: quantised, gated, after a norm, and of experts.

mod call;
mod cases;
mod expert_cases;
mod inputs;

#[cfg(test)]
pub(crate) use call::LayerCall;
pub(super) use call::{activated, plus};

pub(super) fn add(cases: &mut crate::case::Cases) {
    cases::add(cases);
    expert_cases::add(cases);
}
