//! Reading and writing files that the tests make.

mod encoding;
mod faults;
mod reading;
mod splits;
mod support;
