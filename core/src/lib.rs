//! One admission decision and a revocable ticket for each unit of work.
#![no_std]
#![forbid(unsafe_code)]
