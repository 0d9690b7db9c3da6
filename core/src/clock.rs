//! Time, as the caller passes it.

use core::time::Duration;

pub(crate) const SECOND: u64 = 1_000_000_000;

/// One reading of both clocks, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// Since any fixed moment. Tickets expire by it. A reading below an earlier one counts as that one.
    pub monotonic: u64,
    /// Since the Unix epoch. Account windows turn by it, and events carry it.
    pub utc: u64,
}

impl Now {
    /// Both clocks, `duration` later.
    #[must_use]
    pub fn after(self, duration: Duration) -> Self {
        let step = nanos(duration);
        Self { monotonic: self.monotonic.saturating_add(step), utc: self.utc.saturating_add(step) }
    }

    /// What the wall clock reads at another monotonic time.
    #[inline]
    pub(crate) fn utc_at(self, monotonic: u64) -> u64 {
        match monotonic.checked_sub(self.monotonic) {
            Some(ahead) => self.utc.saturating_add(ahead),
            None => self.utc.saturating_sub(self.monotonic - monotonic),
        }
    }
}

#[inline]
pub(crate) fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}
