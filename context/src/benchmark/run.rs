//! One run record, and the rules that hold between its fields.

use std::path::Path;

use super::{ANALYSIS_BOUNDARY, Metric, Oracle, PROTOCOL, Status, Variant};
use crate::error::{Error, Result, ensure};
use crate::json::{Field, Json, canon_of_sorted};
use crate::report::{Freshness, INFERENCE, Profile};
use crate::{Digest, files};

const SHARED_DIGESTS: [&str; 7] = [
    "source_set_id",
    "provider_receipt_sha256",
    "shared_control_profile_sha256",
    "benchmark_package_sha256",
    "corpus_sha256",
    "oracle_manifest_sha256",
    "assignment_sha256",
];

/// One externally recorded run of one arm, which has passed every rule on a single record.
#[derive(Debug)]
pub struct Run {
    pub(crate) id: String,
    pub(crate) receipt_sha256: Digest,
    pub(crate) source_set_id: Digest,
    pub(crate) profile: Profile,
    pub(crate) freshness: Freshness,
    pub(crate) graph_calls: u64,
    pub(super) pair_id: String,
    pub(super) order: u64,
    pub(super) variant: Variant,
    pub(super) status: Status,
    pub(super) oracle: Oracle,
    /// What the two arms of a pair must agree on, by field.
    pub(super) shared: Vec<(&'static str, String)>,
    pub(super) canon: Vec<u8>,
    rg_calls: u64,
    open_calls: u64,
    /// Indexed by [`Metric`].
    metrics: Vec<Measure>,
}

/// A missing value has no number at all, so it cannot be taken for zero.
#[derive(Debug)]
enum Measure {
    Count(u64),
    Amount(f64),
    Missing(String),
}

impl Run {
    /// The largest run record, in bytes.
    pub const MAX_BYTES: u64 = 1 << 20;

    /// Reads and parses the run record at `path`.
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&files::read(path, Self::MAX_BYTES)?).map_err(Error::in_file(path))
    }

    /// Parses a run record. The error names the first rule that it breaks.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        ensure!(bytes.len() as u64 <= Self::MAX_BYTES, Invalid, "a run record is at most 1 MiB");
        let json = Json::parse(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))?;
        let top = Field::top(&json);
        header(top)?;
        let (controls, oracle, trace) =
            (top.get("controls"), top.get("navigation_oracle"), top.get("trace"));

        oracle.only_keys(&["pre_registered", "oracle_id", "status"])?;
        let registered = oracle.get("pre_registered");
        registered.require(registered.bool()?, "be true")?;
        let order = top.get("case_order").pos()?;
        let mut shared = vec![
            ("case_id", id(top.get("case_id"))?),
            ("case_order", order.to_string()),
            ("oracle_id", id(oracle.get("oracle_id"))?),
        ];
        shared.extend(shared_controls(controls)?);
        let (profile, freshness) = freshness(top.get("freshness"))?;
        let [graph_calls, rg_calls, open_calls] = calls(trace)?;

        let run = Self {
            id: id(top.get("run_id"))?,
            receipt_sha256: controls.get("provider_receipt_sha256").parse()?,
            source_set_id: controls.get("source_set_id").parse()?,
            profile,
            freshness,
            graph_calls,
            pair_id: id(top.get("case_pair_id"))?,
            order,
            variant: top.get("variant").parse()?,
            status: top.get("run_status").parse()?,
            oracle: oracle.get("status").parse()?,
            shared,
            canon: canon_of_sorted(&json),
            rg_calls,
            open_calls,
            metrics: metrics(top.get("metrics"))?,
        };
        run.check_metrics()?;
        run.check_arm()?;
        run.check_outcome()?;
        Ok(run)
    }

    /// The record's `run_id`.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The metric's value, or the reason that it is missing.
    pub(super) fn value(&self, metric: Metric) -> std::result::Result<f64, &str> {
        match &self.metrics[metric as usize] {
            Measure::Count(count) => Ok(*count as f64),
            Measure::Amount(amount) => Ok(*amount),
            Measure::Missing(reason) => Err(reason),
        }
    }

    /// Wide, so that the rules can add without overflow.
    fn count(&self, metric: Metric) -> Option<u128> {
        match self.metrics[metric as usize] {
            Measure::Count(count) => Some(count.into()),
            _ => None,
        }
    }

    fn check_metrics(&self) -> Result<()> {
        use Metric::*;
        if let (Ok(first), Ok(last)) = (self.value(FirstRelevant), self.value(FinalAnswer)) {
            let in_order = first <= last;
            ensure!(in_order, Invalid, "{FirstRelevant} must not exceed {FinalAnswer}");
        }
        if let (Some(rank), Some(wrong)) = (self.count(Rank), self.count(WrongPaths)) {
            ensure!(rank == wrong + 1, Invalid, "{Rank} must be {WrongPaths} + 1");
        }
        for (part, whole) in [(Stale, Checked), (Fallbacks, FallbackCalls)] {
            if let (Some(some), Some(all)) = (self.count(part), self.count(whole)) {
                ensure!(some <= all, Invalid, "{part} must not exceed {whole}");
            }
        }
        if let Some(calls @ 1..) = self.count(FallbackCalls) {
            let made = u128::from(self.rg_calls) + u128::from(self.open_calls);
            ensure!(
                calls <= made,
                Invalid,
                "{FallbackCalls} must not exceed rg_calls + open_calls"
            );
            let episodes = self.count(Fallbacks);
            ensure!(episodes != Some(0), Invalid, "{FallbackCalls} must be 0 with no {Fallbacks}");
        }
        Ok(())
    }

    fn check_arm(&self) -> Result<()> {
        use Metric::*;
        let graph_metrics = [Checked, Stale, Uncheckable, Fallbacks, FallbackCalls];
        if self.variant == Variant::Baseline {
            ensure!(self.graph_calls == 0, Invalid, "the baseline must have no graph_query_calls");
            for metric in graph_metrics {
                let skipped = self.value(metric) == Err("not_applicable");
                ensure!(skipped, Invalid, "the baseline's {metric} must be null, not_applicable");
            }
            return Ok(());
        }
        for metric in graph_metrics {
            ensure!(self.count(metric).is_some(), Invalid, "the graph arm must measure {metric}");
        }
        if self.graph_calls > 0 {
            let fresh = self.freshness == Freshness::Fresh;
            ensure!(fresh, Invalid, "a graph that is {} must not be queried", self.freshness);
            return Ok(());
        }
        for metric in [Checked, Stale, Uncheckable] {
            let none = self.count(metric) == Some(0);
            ensure!(none, Invalid, "{metric} must be 0 with no graph_query_calls");
        }
        ensure!(
            self.status != Status::Completed || self.count(Fallbacks) != Some(0),
            Invalid,
            "a completed graph arm with no graph_query_calls must have {Fallbacks}"
        );
        Ok(())
    }

    fn check_outcome(&self) -> Result<()> {
        use Metric::*;
        if self.oracle == Oracle::Matched {
            for metric in [FirstRelevant, Rank, WrongPaths] {
                ensure!(self.value(metric).is_ok(), Invalid, "a matched run must measure {metric}");
            }
            ensure!(self.open_calls > 0, Invalid, "a matched run must have open_calls");
        }
        if self.status == Status::Completed {
            let timed = self.value(FinalAnswer).is_ok();
            ensure!(timed, Invalid, "a completed run must measure {FinalAnswer}");
            let searched = self.graph_calls > 0 || self.rg_calls > 0;
            ensure!(searched, Invalid, "a completed run must have graph_query_calls or rg_calls");
        }
        Ok(())
    }
}

fn header(top: Field) -> Result<()> {
    top.only_keys(&[
        "schema_version",
        "protocol_version",
        "analysis_boundary",
        "evidence_class",
        "run_id",
        "case_pair_id",
        "case_id",
        "case_order",
        "variant",
        "run_status",
        "started_at",
        "ended_at",
        "controls",
        "freshness",
        "navigation_oracle",
        "trace",
        "metrics",
    ])?;
    let version = top.get("schema_version");
    version.require(version.nat()? == 1, "be 1")?;
    top.get("protocol_version").constant(PROTOCOL)?;
    top.get("analysis_boundary").constant(ANALYSIS_BOUNDARY)?;
    top.get("evidence_class").constant(INFERENCE)?;
    let (start, end) = (top.get("started_at"), top.get("ended_at"));
    end.require(start.time()? <= end.time()?, "not precede started_at")
}

fn shared_controls(controls: Field) -> Result<Vec<(&'static str, String)>> {
    const LIMIT: &str = "time_limit_seconds";
    const TOOLS: &str = "variant_tool_profile_sha256";
    const LABELS: [&str; 2] = ["runtime_label", "model_label"];
    controls.only_keys(&[&SHARED_DIGESTS[..], &LABELS, &[LIMIT, TOOLS]].concat())?;
    controls.get(TOOLS).parse::<Digest>()?;
    let mut shared = vec![(LIMIT, controls.get(LIMIT).pos()?.to_string())];
    for key in LABELS {
        shared.push((key, line(controls.get(key))?));
    }
    for key in SHARED_DIGESTS {
        shared.push((key, controls.get(key).parse::<Digest>()?.to_string()));
    }
    Ok(shared)
}

fn freshness(check: Field) -> Result<(Profile, Freshness)> {
    check.only_keys(&[
        "profile",
        "status",
        "checked_at",
        "validator_version",
        "check_artifact_sha256",
        "mismatch_count",
    ])?;
    check.get("checked_at").time()?;
    line(check.get("validator_version"))?;
    check.get("check_artifact_sha256").parse::<Digest>()?;
    let (profile, status) = (check.get("profile").parse()?, check.get("status").parse()?);
    let mismatches = check.get("mismatch_count").nat()?;
    match status {
        Freshness::Fresh => check.require(
            profile == Profile::GitV1 && mismatches == 0,
            format_args!("have profile {} and mismatch_count 0 to be fresh", Profile::GitV1),
        ),
        Freshness::Stale => check.require(mismatches > 0, "have a mismatch_count to be stale"),
        Freshness::Unverifiable => Ok(()),
        Freshness::Historical => Err(check.error("must be fresh, stale or unverifiable")),
    }?;
    Ok((profile, status))
}

/// The graph, rg and open calls.
fn calls(trace: Field) -> Result<[u64; 3]> {
    const CALLS: [&str; 3] = ["graph_query_calls", "rg_calls", "open_calls"];
    trace.only_keys(&[CALLS, ["sha256", "event_count", "mutating_provider_calls"]].concat())?;
    trace.get("sha256").parse::<Digest>()?;
    let mutations = trace.get("mutating_provider_calls");
    mutations.require(mutations.nat()? == 0, "be 0")?;
    let [graph, rg, open] = CALLS.map(|key| trace.get(key).nat());
    let calls = [graph?, rg?, open?];
    let (events, total) = (trace.get("event_count"), calls.map(u128::from).iter().sum());
    events.require(u128::from(events.nat()?) >= total, format_args!("cover all {total} calls"))?;
    Ok(calls)
}

fn metrics(metrics: Field) -> Result<Vec<Measure>> {
    metrics.only_keys(&Vec::from_iter(Metric::ALL.iter().map(|metric| metric.as_str())))?;
    Metric::ALL.iter().map(|&metric| measure(metric, metrics.get(metric.as_str()))).collect()
}

fn measure(metric: Metric, entry: Field) -> Result<Measure> {
    const UNAVAILABLE: &str = "unavailable";
    entry.only_keys(&["value", "source", "missing_reason"])?;
    let (value, source, reason) =
        (entry.get("value"), entry.get("source"), entry.get("missing_reason"));
    if value.is_null() {
        source.constant(UNAVAILABLE)?;
        return line(reason).map(Measure::Missing);
    }
    let measure = match metric {
        Metric::FirstRelevant | Metric::FinalAnswer | Metric::Cost => {
            Measure::Amount(value.number()?)
        }
        Metric::Rank => Measure::Count(value.pos()?),
        _ => Measure::Count(value.nat()?),
    };
    value.require(line(source)? != UNAVAILABLE, "be null when its source is unavailable")?;
    reason.constant("")?;
    Ok(measure)
}

fn line(field: Field) -> Result<String> {
    let text = field.text()?;
    let fits = !text.contains(['\r', '\n']) && text.chars().count() <= 512;
    field.require(fits, "be one line of at most 512 characters").map(|()| text.to_owned())
}

fn id(field: Field) -> Result<String> {
    let text = field.text()?;
    let plain = text.chars().all(|c| c.is_alphanumeric() || "._-".contains(c));
    let fits = plain && text.chars().count() <= 128;
    field.require(fits, "be at most 128 letters, digits or `._-`").map(|()| text.to_owned())
}
