//! The record's time, cut into equal steps of a round length.

use serde::Serialize;

pub(super) const MILLISECOND: u64 = 1_000_000;
pub(super) const SECOND: u64 = 1000 * MILLISECOND;
pub(super) const MINUTE: u64 = 60 * SECOND;
pub(super) const HOUR: u64 = 60 * MINUTE;
pub(super) const DAY: u64 = 24 * HOUR;

const MOST_STEPS: u64 = 60;

/// Times are in nanoseconds since the Unix epoch.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Span {
    pub(super) start: u64,
    pub(super) step: u64,
    pub(super) steps: usize,
}

impl Span {
    pub(super) fn covering(first: u64, last: u64) -> Self {
        let step = round_duration((last - first) / MOST_STEPS);
        let start = first - first % step;
        Self { start, step, steps: ((last - start) / step + 1) as usize }
    }

    pub(super) fn length(self) -> u64 {
        self.step.saturating_mul(self.steps as u64)
    }

    pub(super) fn step_at(self, at: u64) -> usize {
        ((at.saturating_sub(self.start) / self.step) as usize).min(self.steps - 1)
    }
}

/// The shortest round duration that is at least `least`.
pub(super) fn round_duration(least: u64) -> u64 {
    let multiples: [(u64, &[u64]); 4] = [
        (MILLISECOND, &[1, 2, 5, 10, 20, 50, 100, 200, 500]),
        (SECOND, &[1, 2, 5, 10, 15, 30]),
        (MINUTE, &[1, 2, 5, 10, 15, 30]),
        (HOUR, &[1, 2, 3, 6, 12]),
    ];
    (multiples.into_iter())
        .flat_map(|(unit, counts)| counts.iter().map(move |count| unit * count))
        .find(|&duration| duration >= least)
        .unwrap_or(least.div_ceil(DAY).saturating_mul(DAY))
}
