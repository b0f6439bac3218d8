//! The ops that have subgraphs.

use crate::op::{Control, Import, Op};

pub(super) const OPS: &[Op] = &[
    control("If", Control::If),
    control("Loop", Control::Loop),
    control("Scan", Control::Scan).since(8),
    control("SequenceMap", Control::SequenceMap),
];

pub(super) const PREVIEW_OPS: &[Op] = &[control("FlexAttention", Control::FlexAttention)];

const fn control(name: &'static str, control: Control) -> Op {
    Op::new(name, Import::Control(control)).never_folded()
}
