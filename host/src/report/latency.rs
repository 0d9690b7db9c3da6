//! How long decisions took.

use serde::Serialize;

use crate::store::StoredEvent;

/// Quantiles are read from bins this fine, so they are at most 2.4% too high.
const BINS_PER_DECADE: usize = 100;
/// A latency is a `u32` of nanoseconds.
const DECADES: usize = 10;
pub(super) const BARS_PER_DECADE: usize = 10;

pub(super) struct Histogram {
    bins: Vec<u64>,
    longest: u32,
}

#[derive(Serialize)]
pub(super) struct Latency {
    timed: u64,
    pub(super) median_ns: u64,
    pub(super) p99_ns: u64,
    p999_ns: u64,
    max_ns: u64,
    /// Bar `n` counts the decisions from `10^(n / BARS_PER_DECADE)` nanoseconds up to the next.
    #[serde(skip)]
    pub(super) bars: Vec<u64>,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { bins: vec![0; DECADES * BINS_PER_DECADE], longest: 0 }
    }
}

impl Histogram {
    /// Of folded repeats only the first was timed, so an event counts once.
    pub(super) fn count(&mut self, event: &StoredEvent) {
        if event.latency_ns > 0 {
            let decades = f64::from(event.latency_ns).log10();
            self.bins[(decades * BINS_PER_DECADE as f64) as usize] += 1;
            self.longest = self.longest.max(event.latency_ns);
        }
    }

    pub(super) fn summary(&self) -> Option<Latency> {
        let (timed, max_ns) = (self.bins.iter().sum::<u64>(), u64::from(self.longest));
        let quantile = |share: f64| {
            let (wanted, mut seen) = ((timed as f64 * share).ceil() as u64, 0);
            let below = self.bins.iter().take_while(|&&count| {
                seen += count;
                seen < wanted
            });
            let upper_edge = 10_f64.powf((below.count() + 1) as f64 / BINS_PER_DECADE as f64);
            max_ns.min(upper_edge as u64)
        };
        let bars = self.bins.chunks(BINS_PER_DECADE / BARS_PER_DECADE);
        (timed > 0).then(|| Latency {
            timed,
            median_ns: quantile(0.5),
            p99_ns: quantile(0.99),
            p999_ns: quantile(0.999),
            max_ns,
            bars: bars.map(|bins| bins.iter().sum()).collect(),
        })
    }
}
