//! The enums. C may pass any number for one, so they arrive as `MaybeUninit`, which the header
//! shows as the enum itself, and are read as numbers.

#![expect(dead_code, reason = "C names the variants; the tests match them with the core's")]

use std::mem::MaybeUninit;

use workticket_host::{Check, Observed, Origin, Sink};

use crate::result::Failure;

/// A place where work has an effect or a cost.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum wt_sink {
    /// A model call, named by the model.
    WT_SINK_MODEL = 1,
    /// A tool call, named by the tool.
    WT_SINK_TOOL = 2,
    /// A subprocess, named by its program.
    WT_SINK_SPAWN = 3,
    /// A network request, named by its bare host.
    WT_SINK_EGRESS = 4,
    /// A write to memory or other storage.
    WT_SINK_STORE = 5,
    /// A message to other agents or people.
    WT_SINK_POST = 6,
}

/// A step of a decision.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum wt_step {
    WT_STEP_NONE = 0,
    WT_STEP_VESSEL_STOP = 1,
    WT_STEP_AGENT_STOP = 2,
    WT_STEP_LIFECYCLE = 3,
    WT_STEP_IDENTITY = 4,
    WT_STEP_AGENCY = 5,
    WT_STEP_SCOPE = 6,
    WT_STEP_BUDGET = 7,
    WT_STEP_HOOKS = 8,
    WT_STEP_CAPACITY = 9,
    WT_STEP_REQUEST = 10,
}

/// Who or what started the work.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum wt_origin {
    /// The same as WT_ORIGIN_AGENT.
    WT_ORIGIN_NONE = 0,
    WT_ORIGIN_CAPTAIN = 1,
    WT_ORIGIN_AGENT = 2,
    WT_ORIGIN_SCHEDULE = 3,
    WT_ORIGIN_FEDERATION_PEER = 4,
    WT_ORIGIN_SYSTEM = 5,
}

/// What the host's own checks did with a request.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum wt_observed {
    WT_OBSERVED_NONE = 0,
    WT_OBSERVED_ADMIT = 1,
    WT_OBSERVED_REFUSE = 2,
}

/// Whether verdicts block work, or are only recorded.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum wt_mode {
    WT_MODE_ENFORCE = 0,
    WT_MODE_SHADOW = 1,
}

/// The number that C passed for an enum.
#[inline]
pub(crate) fn number<T>(word: MaybeUninit<T>) -> u32 {
    const { assert!(size_of::<T>() == size_of::<u32>()) };
    // SAFETY: it came from C or from `word`, so its four bytes are set.
    unsafe { std::mem::transmute_copy(&word) }
}

/// The reverse of [`number`].
#[inline]
pub(crate) fn word<T>(number: u32) -> MaybeUninit<T> {
    const { assert!(size_of::<T>() == size_of::<u32>()) };
    // SAFETY: any bytes are a `MaybeUninit`.
    unsafe { std::mem::transmute_copy(&number) }
}

#[cold]
fn unknown(set: &str, number: u32) -> Failure {
    Failure::argument(format_args!("{number} is not a {set}"))
}

#[inline]
pub(crate) fn sink(word: MaybeUninit<wt_sink>) -> Result<Sink, Failure> {
    Sink::from_number(number(word)).ok_or_else(|| unknown("wt_sink", number(word)))
}

#[inline]
pub(crate) fn step(check: Check) -> MaybeUninit<wt_step> {
    word(check as u32)
}

#[inline]
pub(crate) fn origin(word: MaybeUninit<wt_origin>) -> Result<Origin, Failure> {
    match number(word) {
        0 => Ok(Origin::Agent),
        number => Origin::from_number(number).ok_or_else(|| unknown("wt_origin", number)),
    }
}

#[inline]
pub(crate) fn observed(word: MaybeUninit<wt_observed>) -> Result<Option<Observed>, Failure> {
    match number(word) {
        0 => Ok(None),
        number => {
            Observed::from_number(number).map(Some).ok_or_else(|| unknown("wt_observed", number))
        }
    }
}

pub(crate) fn is_enforce(word: MaybeUninit<wt_mode>) -> Result<bool, Failure> {
    match number(word) {
        0 => Ok(true),
        1 => Ok(false),
        number => Err(unknown("wt_mode", number)),
    }
}
