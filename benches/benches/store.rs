//! What a store adds to a decision in Rust, and how fast it is written and read.

use std::ops::ControlFlow::Continue;
use std::time::{Duration, Instant};

use workticket_host::store::{Cursor, Filter, Reader, StoreOptions};
use workticket_host::{Enrollment, Error, Gate, Options, Policy, Request};

const ROUNDS: usize = 21;
/// Few enough for the backlog to hold, so that every one is admitted however slow the disk is.
const DECISIONS: u32 = 500_000;

fn main() -> Result<(), Error> {
    let directory = tempfile::tempdir().map_err(Error::System)?;
    let (plain, stored) = (open(None)?, open(Some(StoreOptions::new(directory.path())))?);
    let (mut without, mut with, mut written) = (Vec::new(), Vec::new(), Duration::ZERO);
    for _ in 0..ROUNDS {
        without.push(decide(&plain)?);
        let started = Instant::now();
        with.push(decide(&stored)?);
        stored.flush()?;
        written += started.elapsed();
    }
    let [without, with] = [without, with].map(|mut times| {
        times.sort();
        times[ROUNDS / 2].as_secs_f64() * 1e9 / f64::from(DECISIONS)
    });
    let added = (with / without - 1.0) * 100.0;
    println!("decide and close: {without:.0} ns, and {with:.0} ns with a store ({added:+.0}%)");

    let reader = Reader::open(directory.path())?;
    let events = reader.head()?.seq as f64;
    let rate = |what, time: Duration| {
        println!("{what}: {:.1} million events/s", events / time.as_secs_f64() / 1e6);
    };
    rate("write and sync", written);
    let started = Instant::now();
    reader.scan(&mut Cursor::new(Filter::default()), |event| {
        std::hint::black_box(event);
        Continue(())
    })?;
    rate("scan", started.elapsed());
    let started = Instant::now();
    assert!(reader.verify(None, |_, _| Continue(()))?.is_some_and(|it| it.damage.is_none()));
    rate("verify", started.elapsed());
    Ok(())
}

fn open(store: Option<StoreOptions>) -> Result<Gate, Error> {
    let gate = Gate::new(Policy::embedded(), Options { store, ..Options::default() })?;
    let scout =
        Enrollment { rank: Some("lieutenant"), account: Some("crew"), ..Default::default() };
    gate.enroll("scout", &scout)?;
    Ok(gate)
}

fn decide(gate: &Gate) -> Result<Duration, Error> {
    let started = Instant::now();
    for _ in 0..DECISIONS {
        drop(gate.admit(std::hint::black_box(&Request::new("scout", "agentic_run")))?);
    }
    Ok(started.elapsed())
}
