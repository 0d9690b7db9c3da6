//! The store, through the gate, the reader and orders.

#![expect(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

mod chain;
mod faults;
mod format;
mod orders;
mod reading;
mod restarts;
#[cfg(target_os = "linux")]
mod syncs;

use std::ops::ControlFlow::Continue;
use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::Connection;
use tempfile::TempDir;
use workticket_host::store::{Cursor, Filter, Head, Reader, StoreOptions, StoredEvent, Verdict};
use workticket_host::{
    Code, Enrollment, Error, EventKind, Gate, NamedEvent, Options, Policy, Request, Sink,
    TestClock, Testing,
};

const DATABASE: &str = "workticket.sqlite3";
const DAY: Duration = Duration::from_secs(86_400);
const NOON: u64 = 1_800_014_400_000_000_000;

const POLICY: &str = r#"
ranks = ["ensign", "lieutenant"]
units.tokens = { closes = ["model"] }
classes = { think = { model = ["*"] }, read = { tool = ["read_*"] } }
rank.ensign.grants = ["think"]
kind.turn = {}
kind.build = { escalate = [{ rank = "ensign" }] }
account.fleet = { limit = { tokens = 5000 }, window = "day" }
account.crew = { limit = { tokens = 1000 }, window = "day", parent = "fleet" }
"#;

/// A directory, and a clock that its gates share.
struct Site {
    directory: TempDir,
    clock: TestClock,
}

impl Site {
    fn new() -> Self {
        Self { directory: TempDir::new().unwrap(), clock: TestClock::starting_at(NOON) }
    }

    fn path(&self) -> &Path {
        self.directory.path()
    }

    fn try_open(&self, policy: &str, set: impl FnOnce(&mut StoreOptions)) -> Result<Gate, Error> {
        let mut store = StoreOptions::new(self.path());
        set(&mut store);
        let testing = Some(Testing { seed: 1, clock: self.clock.clone() });
        let options = Options { store: Some(store), testing, ..Options::default() };
        Gate::new(Policy::parse(policy).unwrap(), options)
    }

    fn open_under(&self, policy: &str) -> Gate {
        self.try_open(policy, |_| ()).unwrap()
    }

    fn open(&self) -> Gate {
        self.open_under(POLICY)
    }

    /// What a crash of its owner would leave, provided that the owner is idle.
    fn crashed(&self) -> Self {
        let copy = Self { clock: self.clock.clone(), ..Self::new() };
        for file in [DATABASE, "workticket.sqlite3-wal", "owner.lock"] {
            // Windows lets nobody read the lock's file while it is held.
            _ = std::fs::copy(self.path().join(file), copy.path().join(file));
        }
        copy
    }

    fn sql(&self) -> Connection {
        Connection::open(self.path().join(DATABASE)).unwrap()
    }

    fn reader(&self) -> Reader {
        Reader::open(self.path()).unwrap()
    }

    fn events(&self, filter: Filter) -> Vec<NamedEvent> {
        let mut events = Vec::new();
        let keep = |event: &StoredEvent| {
            events.push(NamedEvent::from(event));
            Continue(())
        };
        self.reader().scan(&mut Cursor::new(filter), keep).unwrap();
        events
    }

    fn events_of(&self, sort: EventKind) -> Vec<NamedEvent> {
        self.events(Filter { events: vec![sort], ..Filter::default() })
    }

    fn verify(&self, head: Option<Head>) -> Verdict {
        self.reader().verify(head, |_, _| Continue(())).unwrap().unwrap()
    }
}

fn with_scout(gate: Gate) -> Gate {
    let scout = Enrollment {
        rank: Some("lieutenant"),
        callsign: Some("Wesley"),
        account: Some("crew"),
        ..Enrollment::default()
    };
    gate.enroll("scout", &scout).unwrap();
    gate
}

fn denial(gate: &Gate, name: &str) -> Option<Code> {
    gate.admit(&Request::new(name, "turn")).err().map(|error| error.code().unwrap())
}

fn spend(gate: &Gate, tokens: u64) {
    let ticket = gate.admit(&Request::new("scout", "turn")).unwrap();
    ticket.hold(Sink::Model, None, &[("tokens", tokens)]).unwrap().settle(&[]).unwrap();
}

fn spent(gate: &Gate, account: &str) -> u64 {
    gate.status().unwrap().accounts[account].spent["tokens"]
}

#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(30), "it never came to hold");
        std::thread::sleep(Duration::from_millis(2));
    }
}
