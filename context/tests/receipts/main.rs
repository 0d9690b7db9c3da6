//! Receipts, run records and tasks, through the public API, on real repositories.
#![allow(clippy::unwrap_used, reason = "a helper's failure is its test's")]

mod desk;
mod fixture;
mod gate;
mod ledger;
mod parsing;
mod repository;
mod runs;
mod verdicts;
