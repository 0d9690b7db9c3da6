//! Gates whose seed and clock are the caller's.

use std::mem::MaybeUninit;
use std::time::Duration;

use workticket_host::{RawTicket, TestClock, Testing};

use crate::gate::{open, wt_options};
use crate::handles::{call, wt_gate};
use crate::pointers::cleared;
use crate::result::{Failure, boundary, wt_result};
use crate::tickets::wt_ticket;

/// Makes a gate for tests: the same seed and calls give the same outcomes and events, and its clock
/// stands at `utc_ns` until it is moved. Its tickets can be guessed. `options` is optional.
#[unsafe(no_mangle)]
#[must_use]
pub unsafe extern "C" fn wt_test_gate_new(
    options: *const wt_options,
    seed: u64,
    utc_ns: u64,
    gate: Option<&mut MaybeUninit<wt_gate>>,
) -> wt_result {
    boundary(|| {
        let gate = cleared(gate, wt_gate::default(), "gate")?;
        let testing = Testing { seed, clock: TestClock::starting_at(utc_ns) };
        // SAFETY: the header's rule on structs.
        *gate = unsafe { open(options, Some(testing)) }?;
        Ok(())
    })
}

/// Moves a test gate's clocks forward, ends what is then due, and runs its callbacks.
#[unsafe(no_mangle)]
pub extern "C" fn wt_test_advance(gate: wt_gate, ns: u64) -> wt_result {
    change_clock(gate, |clock| clock.advance(Duration::from_nanos(ns)))
}

/// Sets a test gate's wall clock alone, forward or back.
#[unsafe(no_mangle)]
pub extern "C" fn wt_test_set_utc(gate: wt_gate, utc_ns: u64) -> wt_result {
    change_clock(gate, |clock| clock.set_utc(utc_ns))
}

/// A ticket that passes every sink of a test gate, and none of any other.
#[unsafe(no_mangle)]
pub extern "C" fn wt_test_ticket() -> wt_ticket {
    RawTicket::TEST.into()
}

fn change_clock(gate: wt_gate, change: impl FnOnce(&TestClock)) -> wt_result {
    call(gate, |gate| {
        let not_a_test = || Failure::argument("only a gate from wt_test_gate_new has such a clock");
        change(gate.clock.as_ref().ok_or_else(not_a_test)?);
        Ok(gate.advance()?)
    })
}
