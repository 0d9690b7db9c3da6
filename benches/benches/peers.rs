//! Times each operation, one criterion group apiece, with every contender in the same run.
//!
//! A contender's answers are asserted before it is timed.

use std::hint::black_box;
use std::time::Duration;

use criterion::{BatchSize, Bencher, Criterion};
use workticket_benches::peers::assembled::{Assembled, direct_budget, keyed_budget};
use workticket_benches::peers::biscuit::Biscuit;
use workticket_benches::peers::cancellation::Family;
use workticket_benches::peers::cedar::Cedar;
use workticket_benches::peers::regorus::Regorus;
use workticket_benches::peers::tenuo::Tenuo;
use workticket_benches::workload::Workload;

const DEPTHS: [usize; 2] = [1, 8];

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args();
    let workload = Workload::default();
    check(&mut criterion);
    decide(&mut criterion, &workload);
    revoke(&mut criterion);
    signed_tokens(&mut criterion, &workload);
    criterion.final_summary();
}

fn check(criterion: &mut Criterion) {
    for depth in DEPTHS {
        let mut group = criterion.benchmark_group(format!("check, depth {depth}"));
        group.bench_function("CancellationToken", |bencher| {
            let family = Family::chains(depth);
            cycle(bencher, family.leaves(), |token| !token.is_cancelled());
            family.revoke();
            assert!(family.leaves().iter().all(|token| token.is_cancelled()));
        });
    }
}

fn decide(criterion: &mut Criterion, workload: &Workload) {
    let mut group = criterion.benchmark_group("decide and close");
    let mut keyed = Assembled::new(workload, keyed_budget());
    group.bench_function("assembled, keyed limiter", |bencher| {
        admit(bencher, workload, |request| keyed.admit(request));
    });
    let mut direct = Assembled::new(workload, direct_budget());
    group.bench_function("assembled, time supplied", |bencher| {
        admit(bencher, workload, |request| direct.admit(request));
    });
    let mut regorus = Regorus::new(workload);
    group.bench_function("regorus", |bencher| {
        admit(bencher, workload, |request| regorus.admit(request));
    });
    let cedar = Cedar::new(workload);
    group.bench_function("Cedar", |bencher| {
        admit(bencher, workload, |request| cedar.admit(request));
    });
}

fn revoke(criterion: &mut Criterion) {
    for count in [1_000, 100_000] {
        let mut group = criterion.benchmark_group(format!("revoke {count} descendants"));
        group.sample_size(20).bench_function("CancellationToken", |bencher| {
            let family = || Family::children(count);
            bencher.iter_batched_ref(family, |family| family.revoke(), BatchSize::PerIteration);
        });
    }
}

fn signed_tokens(criterion: &mut Criterion, workload: &Workload) {
    let agent = &workload.agents[0];
    let tools = |bencher: &mut Bencher, check: &dyn Fn(usize) -> bool| {
        workload.verify_scope(agent, check);
        cycle(bencher, &agent.tools, |&tool| check(tool));
    };
    for depth in DEPTHS {
        let mut group = criterion.benchmark_group(format!("check a token, depth {depth}"));
        let biscuit = Biscuit::new(workload, agent, depth);
        group.sample_size(20);
        group.bench_function("Biscuit, verified once", |bencher| {
            tools(bencher, &|tool| biscuit.check(tool));
        });
        group.bench_function("Biscuit, parsed and verified", |bencher| {
            tools(bencher, &|tool| biscuit.verify_and_check(tool));
        });
        group.bench_function("Tenuo, verified once", |bencher| {
            let tenuo = Tenuo::new(workload, agent, depth);
            tools(bencher, &|tool| tenuo.check(tool));
        });
        group.bench_function("Tenuo, chain verified", |bencher| {
            let tenuo = Tenuo::new(workload, agent, depth);
            tools(bencher, &|tool| tenuo.verify_and_check(tool));
        });
    }
}

/// Asserts every answer, then times the allowed requests.
fn admit(bencher: &mut Bencher, workload: &Workload, mut admit: impl FnMut(usize) -> bool) {
    let allowed = workload.verify(&mut admit);
    cycle(bencher, &allowed, |&request| admit(request));
}

/// Times `passes` on each input in turn. A refusal takes another path, so it ends the run.
fn cycle<T>(bencher: &mut Bencher, inputs: &[T], mut passes: impl FnMut(&T) -> bool) {
    let mut inputs = inputs.iter().cycle();
    bencher.iter(|| assert!(inputs.next().is_some_and(|input| passes(black_box(input)))));
}
