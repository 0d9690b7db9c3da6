//! A second opinion on the gate, for the tests and the fuzzer.
//!
//! `naive` is the design written as plainly as possible: names in maps, sums worked out afresh by
//! walking the tree, and nothing from the core. `trial` makes the same calls on it and on the real
//! gate, and panics where they differ.

mod naive;
mod storage;
mod trial;

pub use storage::Roomy;
pub use trial::compare;
