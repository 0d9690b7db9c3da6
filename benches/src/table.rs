//! Runs contenders under criterion, then prints each figure beside its rivals'.

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode};

/// Operations timed one by one for the 99.9th percentile, unless that takes over a second.
const TAIL_SAMPLES: usize = 100_000;

struct Row {
    title: String,
    name: String,
    goal: Option<f64>,
    best: f64,
    tail: Option<u128>,
}

/// The figures of one run. The first contender under a title is the one that others are divided by.
pub struct Table {
    criterion: Criterion,
    rows: Vec<Row>,
    title: String,
    goal: Option<f64>,
}

impl Default for Table {
    fn default() -> Self {
        let criterion = Criterion::default()
            .warm_up_time(Duration::from_millis(200))
            .measurement_time(Duration::from_secs(1))
            .sample_size(30)
            .nresamples(2000)
            .configure_from_args();
        Self { criterion, rows: Vec::new(), title: String::new(), goal: None }
    }
}

impl Table {
    /// Starts the next operation.
    pub fn operation(&mut self, title: impl Into<String>) -> &mut Self {
        self.title = title.into();
        self
    }

    /// Says how many times slower than the first contender the next one is meant to be.
    pub fn goal(&mut self, times: f64) -> &mut Self {
        self.goal = Some(times);
        self
    }

    /// Times `passes` on each input in turn. A refusal takes another path, so it ends the run.
    pub fn cycle<T>(
        &mut self,
        name: &str,
        inputs: &[T],
        mut passes: impl FnMut(&T) -> bool,
    ) -> &mut Self {
        let mut from = 0;
        let ran = self.time(name, |count| {
            let (start, mut left) = (Instant::now(), count as usize);
            while left > 0 {
                let run = &inputs[from..inputs.len().min(from + left)];
                run.iter().for_each(|input| assert!(passes(black_box(input))));
                (from, left) = ((from + run.len()) % inputs.len(), left - run.len());
            }
            start.elapsed()
        });
        if let Some(row) = ran {
            let deadline = Instant::now() + Duration::from_secs(1);
            let one = |input| {
                let start = Instant::now();
                assert!(passes(black_box(input)));
                (start < deadline).then(|| start.elapsed().as_nanos())
            };
            let mut times: Vec<_> =
                inputs.iter().cycle().take(TAIL_SAMPLES).map_while(one).collect();
            times.sort_unstable();
            row.tail = times.get(times.len() * 999 / 1000).copied();
        }
        self
    }

    /// Times an operation that uses up its subject, leaving `prepare` out of the time.
    pub fn once_each<S, T>(
        &mut self,
        name: &str,
        state: &mut S,
        mut prepare: impl FnMut(&mut S) -> T,
        mut operate: impl FnMut(&mut S, &T),
    ) -> &mut Self {
        let mut one = |_| {
            let subject = prepare(state);
            let start = Instant::now();
            operate(state, &subject);
            start.elapsed()
        };
        self.time(name, |count| (0..count).map(&mut one).sum());
        self
    }

    /// Keeps the best mean among criterion's samples. `None` if a filter left this contender out.
    fn time(&mut self, name: &str, mut run: impl FnMut(u64) -> Duration) -> Option<&mut Row> {
        let mut samples = Vec::new();
        let mut group = self.criterion.benchmark_group(&self.title);
        group.sampling_mode(SamplingMode::Flat).bench_function(name, |bencher| {
            bencher.iter_custom(|count| {
                let elapsed = run(count);
                samples.push(elapsed.as_nanos() as f64 / count as f64);
                elapsed
            });
        });
        group.finish();
        let goal = self.goal.take();
        // The earlier ones are the warm-up's.
        let best = samples.into_iter().rev().take(30).min_by(f64::total_cmp)?;
        self.rows.push(Row {
            title: self.title.clone(),
            name: name.into(),
            goal,
            best,
            tail: None,
        });
        self.rows.last_mut()
    }

    /// Prints every figure.
    pub fn print(&self) {
        for rows in self.rows.chunk_by(|a, b| a.title == b.title) {
            println!("\n{:<52}{:>14}{:>10}{:>11}  goal", rows[0].title, "ns", "p99.9", "ratio");
            for Row { name, goal, best, tail, .. } in rows {
                let (ratio, tail) =
                    (best / rows[0].best, tail.map_or("-".into(), |tail| tail.to_string()));
                let goal = goal.map(|goal| {
                    format!("  {goal}x, {}", if ratio >= goal { "met" } else { "MISSED" })
                });
                println!(
                    "  {name:<50}{best:>14.1}{tail:>10}{ratio:>10.2}x{}",
                    goal.unwrap_or_default()
                );
            }
        }
    }
}
