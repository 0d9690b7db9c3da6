//! Receipts for an optional code graph that can never pass for proof.
//!
//! A code-graph provider (`codebase-memory-mcp`) helps an agent find its way around a repository.
//! Whoever ran its indexer leaves a [`Receipt`] of what it saw. This crate says whether the
//! provider is still healthy and the graph still fresh. It never starts the provider, and never
//! changes its index or the repository.
//!
//! ```no_run
//! use workticket_context::{Profile, Receipt};
//!
//! let report = Receipt::read("receipt.json".as_ref())?.evaluate(Profile::GitV1);
//! println!("{} and {}", report.provider_health, report.freshness);
//! # Ok::<(), workticket_context::Error>(())
//! ```
//!
//! A [`Context`] keeps receipts with the tasks that use them, and joins them to a gate: importing
//! one needs a ticket, and a stale graph is withheld from the task's tickets.

mod benchmark;
mod codex;
mod context;
mod digest;
mod error;
mod evaluate;
mod files;
mod git;
mod json;
mod ledger;
mod publish;
mod receipt;
mod report;
mod roles;
mod words;

pub use benchmark::{Run, Summary};
pub use context::Context;
pub use digest::Digest;
pub use error::Error;
pub use ledger::{
    Benchmark, Checkup, Evidence, EvidenceCategory, Import, Problem, Provider, Requirement,
};
pub use receipt::Receipt;
pub use report::{Code, Finding, Freshness, Health, Profile, Report};
