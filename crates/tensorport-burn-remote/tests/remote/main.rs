//! Burn 0.22 programs on the device that `TENSORPORT_DEVICE` names, or on the CPU.

mod failures;
mod ops;
mod servers;
mod support;
mod training;
