//! The workload that every contender answers, and the peers that workticket is timed beside.

pub mod peers;
pub mod subject;
pub mod table;
pub mod workload;
