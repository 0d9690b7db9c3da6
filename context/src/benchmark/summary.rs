//! Pairing runs, and describing them. A missing value is counted, and enters no statistic.

use std::collections::BTreeMap;
use std::path::PathBuf;

use fsum::FSum;
use serde::Serialize;

use super::{ANALYSIS_BOUNDARY, Metric, Oracle, PROTOCOL, Run, Status, Variant};
use crate::Digest;
use crate::error::{Error, Result, ensure};
use crate::json::now;
use crate::report::{Freshness, INFERENCE};

const MAX_RUNS: usize = 1000;
const INTERPRETATION: &str = "These figures describe how fast code was found in these runs, and \
    nothing more. They are no evidence that anything compiles, runs or is correct, and they do \
    not carry over to other projects.";

/// Denominators and paired differences for a set of runs, with no composite score. Serialize it
/// to read it: the result is a `codebase-memory-navigation-ab-summary/v1`.
#[derive(Debug, Serialize)]
pub struct Summary {
    schema: &'static str,
    protocol_version: &'static str,
    analysis_boundary: &'static str,
    evidence_class: &'static str,
    close_qualifying: bool,
    generated_at: String,
    record_count: usize,
    pair_count: usize,
    input_record_set_sha256: Digest,
    variants: BTreeMap<Variant, Arm>,
    paired_differences: BTreeMap<Metric, Difference>,
    graph_diagnostics: GraphDiagnostics,
    interpretation_boundary: &'static str,
}

impl Summary {
    /// Reads the run records at `paths` and describes them, by default as of now.
    pub fn read(paths: &[PathBuf], generated_at: Option<&str>) -> Result<Self> {
        Self::check_size(paths.len())?;
        let runs = paths.iter().map(|path| Run::read(path)).collect::<Result<Vec<_>>>()?;
        Self::new(&runs, generated_at.unwrap_or(&now()))
    }

    /// Checks that `runs` form whole pairs under the same controls, and describes them. The
    /// result does not depend on their order. `generated_at` is copied as it is.
    pub fn new(runs: &[Run], generated_at: &str) -> Result<Self> {
        Self::check_size(runs.len())?;
        let mut by_id = BTreeMap::new();
        for run in runs {
            let new = by_id.insert(&run.id, run.canon.as_slice()).is_none();
            ensure!(new, Invalid, "two records have the run_id {}", run.id);
        }
        let (graph, baseline): (Vec<_>, Vec<_>) = pairs(runs)?.into_iter().unzip();
        Ok(Self {
            schema: "codebase-memory-navigation-ab-summary/v1",
            protocol_version: PROTOCOL,
            analysis_boundary: ANALYSIS_BOUNDARY,
            evidence_class: INFERENCE,
            close_qualifying: false,
            generated_at: generated_at.to_owned(),
            record_count: runs.len(),
            pair_count: graph.len(),
            input_record_set_sha256: Digest::of(&Vec::from_iter(by_id.into_values()).join(&b'\n')),
            variants: [(Variant::Graph, Arm::of(&graph)), (Variant::Baseline, Arm::of(&baseline))]
                .into(),
            paired_differences: per_metric(|metric| Difference::of(&graph, &baseline, metric)),
            graph_diagnostics: GraphDiagnostics::of(&graph),
            interpretation_boundary: INTERPRETATION,
        })
    }

    pub(crate) fn check_size(runs: usize) -> Result<()> {
        ensure!(
            (1..=MAX_RUNS).contains(&runs),
            Invalid,
            "give 1 to {MAX_RUNS} run records, not {runs}"
        );
        Ok(())
    }
}

/// Each pair's graph run and baseline, by `case_order` and then `case_pair_id`.
fn pairs(runs: &[Run]) -> Result<Vec<(&Run, &Run)>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for run in runs {
        groups.entry(&run.pair_id).or_default().push(run);
    }
    let mut pairs = Vec::new();
    for (id, mut group) in groups {
        group.sort_by_key(|run| run.variant);
        let (graph, baseline) = match group[..] {
            [graph, baseline] if graph.variant != baseline.variant => (graph, baseline),
            _ => {
                let (a, b) = (Variant::Baseline, Variant::Graph);
                return Err(Error::Invalid(format!("pair {id} needs one {a} and one {b} record")));
            }
        };
        for ((field, ours), (_, theirs)) in graph.shared.iter().zip(&baseline.shared) {
            ensure!(ours == theirs, Invalid, "the two records of pair {id} differ in {field}");
        }
        pairs.push((graph, baseline));
    }
    pairs.sort_by_key(|(graph, _)| graph.order);
    Ok(pairs)
}

#[derive(Debug, Serialize)]
struct Arm {
    run_count: usize,
    run_status_counts: BTreeMap<Status, usize>,
    oracle_status_counts: BTreeMap<Oracle, usize>,
    operational_navigation_match_rate: Option<f64>,
    noncompletion_rate: Option<f64>,
    completed_wrong_path_rate: Option<f64>,
    metrics: BTreeMap<Metric, Statistics>,
}

impl Arm {
    fn of(runs: &[&Run]) -> Self {
        let completed = runs.iter().copied().filter(|run| run.status == Status::Completed);
        let completed = Vec::from_iter(completed);
        Self {
            run_count: runs.len(),
            run_status_counts: tally(runs.iter().map(|run| run.status)),
            oracle_status_counts: tally(runs.iter().map(|run| run.oracle)),
            operational_navigation_match_rate: share(runs, |run| run.oracle == Oracle::Matched),
            noncompletion_rate: share(runs, |run| run.status != Status::Completed),
            completed_wrong_path_rate: share(&completed, |run| run.oracle == Oracle::WrongPath),
            metrics: per_metric(|metric| Statistics::of(runs, metric)),
        }
    }
}

#[derive(Debug, Serialize)]
struct Statistics {
    available_count: usize,
    missing_count: usize,
    missing_reasons: BTreeMap<String, usize>,
    sum: Option<f64>,
    mean: Option<f64>,
    median: Option<f64>,
    minimum: Option<f64>,
    maximum: Option<f64>,
}

impl Statistics {
    fn of(runs: &[&Run], metric: Metric) -> Self {
        let measures = || runs.iter().map(|run| run.value(metric));
        let values = Vec::from_iter(measures().flatten());
        Self {
            available_count: values.len(),
            missing_count: runs.len() - values.len(),
            missing_reasons: tally(measures().filter_map(|value| Some(value.err()?.to_owned()))),
            sum: values.iter().copied().reduce(|sum, value| sum + value),
            mean: mean(&values),
            median: median(&values),
            minimum: values.iter().copied().reduce(f64::min),
            maximum: values.iter().copied().reduce(f64::max),
        }
    }
}

#[derive(Debug, Serialize)]
struct Difference {
    available_pair_count: usize,
    missing_pair_count: usize,
    graph_minus_rg_open_mean: Option<f64>,
    graph_minus_rg_open_median: Option<f64>,
}

impl Difference {
    fn of(graph: &[&Run], baseline: &[&Run], metric: Metric) -> Self {
        let difference =
            |(a, b): (&&Run, &&Run)| Some(a.value(metric).ok()? - b.value(metric).ok()?);
        let values = Vec::from_iter(graph.iter().zip(baseline).filter_map(difference));
        Self {
            available_pair_count: values.len(),
            missing_pair_count: graph.len() - values.len(),
            graph_minus_rg_open_mean: mean(&values),
            graph_minus_rg_open_median: median(&values),
        }
    }
}

#[derive(Debug, Serialize)]
struct GraphDiagnostics {
    freshness_eligible_rate: Option<f64>,
    graph_query_run_count: usize,
    checked_graph_result_count: Total,
    stale_graph_result_count: Total,
    uncheckable_graph_result_count: Total,
    stale_result_rate: Option<f64>,
    stale_result_rate_available_run_count: usize,
    uncheckable_result_rate: Option<f64>,
    uncheckable_result_rate_available_run_count: usize,
}

#[derive(Debug, Serialize)]
struct Total {
    value: Option<f64>,
    available_run_count: usize,
    missing_run_count: usize,
    missing_reasons: BTreeMap<String, usize>,
}

impl GraphDiagnostics {
    /// A valid graph run measures all three counts, so every run is in both rates.
    fn of(runs: &[&Run]) -> Self {
        let [checked, stale, uncheckable] = [Metric::Checked, Metric::Stale, Metric::Uncheckable]
            .map(|metric| Statistics::of(runs, metric))
            .map(|statistics| Total {
                value: statistics.sum,
                available_run_count: statistics.available_count,
                missing_run_count: statistics.missing_count,
                missing_reasons: statistics.missing_reasons,
            });
        let with_checked = |total: &Total| total.value.zip(checked.value);
        Self {
            freshness_eligible_rate: share(runs, |run| run.freshness == Freshness::Fresh),
            graph_query_run_count: runs.iter().filter(|run| run.graph_calls > 0).count(),
            stale_result_rate: with_checked(&stale).and_then(|(s, c)| ratio(s, c)),
            stale_result_rate_available_run_count: runs.len(),
            uncheckable_result_rate: with_checked(&uncheckable).and_then(|(u, c)| ratio(u, c + u)),
            uncheckable_result_rate_available_run_count: runs.len(),
            checked_graph_result_count: checked,
            stale_graph_result_count: stale,
            uncheckable_graph_result_count: uncheckable,
        }
    }
}

fn per_metric<T>(describe: impl Fn(Metric) -> T) -> BTreeMap<Metric, T> {
    Metric::ALL.iter().map(|&metric| (metric, describe(metric))).collect()
}

fn tally<K: Ord>(keys: impl Iterator<Item = K>) -> BTreeMap<K, usize> {
    let mut counts = BTreeMap::new();
    keys.for_each(|key| *counts.entry(key).or_default() += 1);
    counts
}

fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

fn share(runs: &[&Run], counts: impl Fn(&Run) -> bool) -> Option<f64> {
    ratio(runs.iter().filter(|run| counts(run)).count() as f64, runs.len() as f64)
}

fn mean(values: &[f64]) -> Option<f64> {
    ratio(FSum::with_all(values).value(), values.len() as f64)
}

fn median(values: &[f64]) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let (low, high) = (sorted.len().checked_sub(1)? / 2, sorted.len() / 2);
    Some((sorted[low] + sorted[high]) / 2.0)
}
