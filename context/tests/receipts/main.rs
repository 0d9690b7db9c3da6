//! Receipts and run records, through the public API, on real repositories.
#![allow(clippy::unwrap_used, reason = "a helper's failure is its test's")]

mod fixture;
mod parsing;
mod repository;
mod runs;
mod verdicts;
