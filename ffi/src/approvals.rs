//! Requests that wait for an operator.

use workticket_host::Answer;

use crate::decide::{conclude, wt_decision};
use crate::handles::{call, with, wt_gate};
use crate::result::wt_result;
use crate::tickets::wt_ticket;

/// Grants a pending approval.
#[unsafe(no_mangle)]
pub extern "C" fn wt_approve(gate: wt_gate, approval: u64) -> wt_result {
    call(gate, |gate| Ok(gate.answer(approval, Answer::Approve)?))
}

/// Turns a pending approval down.
#[unsafe(no_mangle)]
pub extern "C" fn wt_reject(gate: wt_gate, approval: u64) -> wt_result {
    call(gate, |gate| Ok(gate.answer(approval, Answer::Reject)?))
}

/// Decides the request behind an approval again, as wt_decide() does. Only a redemption that gives
/// a ticket uses the approval up.
#[unsafe(no_mangle)]
#[must_use]
pub unsafe extern "C" fn wt_redeem(
    gate: wt_gate,
    approval: u64,
    ticket: *mut wt_ticket,
    decision: *mut wt_decision,
) -> wt_result {
    let outcome = || with(gate, |gate| Ok(gate.raw().redeem(approval)?));
    // SAFETY: the header's rule on structs.
    unsafe { conclude(ticket, decision, outcome) }
}
