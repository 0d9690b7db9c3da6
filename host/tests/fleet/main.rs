//! A fleet's rules, with test clocks and the simplest transport: memory.

#![expect(clippy::unwrap_used, reason = "the tests' helpers fail by panicking too")]

mod budgets;
mod record;
mod stops;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use workticket_host::fleet::{JoinOptions, Member, Swap};
use workticket_host::store::{OperatorKey, StoreOptions};
use workticket_host::*;

const TIMEOUT: Duration = Duration::from_secs(10);
const WINDOW: Duration = Duration::from_secs(100);
const START: u64 = 1_800_000_000_000_000_000;

fn policy(limit: u64) -> Policy {
    Policy::parse(&format!(
        r#"
        ranks = ["ensign"]
        units.tokens = {{ closes = ["model"] }}
        classes.think = {{ model = ["*"] }}
        rank.ensign.grants = ["think"]
        kind.turn = {{ ttl = "1h" }}
        account.crew = {{ limit = {{ tokens = {limit} }}, window = "100s" }}
        "#
    ))
    .unwrap()
}

fn key(letter: u8) -> OperatorKey {
    OperatorKey::new(&[letter; 16]).unwrap()
}

fn gate(clock: &TestClock, store: Option<&Path>) -> Gate {
    let testing = Some(Testing { seed: 1, clock: clock.clone() });
    let options = Options { testing, store: store.map(StoreOptions::new), ..Options::default() };
    let gate = Gate::new(policy(1000), options).unwrap();
    for (id, callsign) in [("scout", "Wesley"), ("medic", "Bev")] {
        let (rank, account, callsign) = (Some("ensign"), Some("crew"), Some(callsign));
        gate.enroll(id, &Enrollment { rank, account, callsign, ..Default::default() }).unwrap();
    }
    gate
}

struct Hub {
    clock: TestClock,
    log: Vec<String>,
    ledgers: BTreeMap<String, (u64, String)>,
}

struct Node {
    gate: Gate,
    member: Member,
    read: usize,
}

impl Hub {
    fn new() -> Self {
        Self { clock: TestClock::starting_at(START), log: Vec::new(), ledgers: BTreeMap::new() }
    }

    fn node(&mut self) -> Node {
        self.join(gate(&self.clock, None), Some(key(b'k')))
    }

    fn join(&mut self, gate: Gate, operator_key: Option<OperatorKey>) -> Node {
        let member = gate.join(JoinOptions { timeout: TIMEOUT, slice: 0.1, operator_key }).unwrap();
        let mut node = Node { gate, member, read: 0 };
        self.sync(&mut node);
        node
    }

    /// Does everything that the node has to do. Returns whether it wrote to a ledger.
    fn sync(&mut self, node: &mut Node) -> bool {
        self.beat(node);
        self.show_ledgers(node);
        let swaps = node.member.review_leases().unwrap();
        for swap in &swaps {
            let revision = self.swap(swap).unwrap();
            node.member.confirm(&swap.key, revision).unwrap();
        }
        !swaps.is_empty()
    }

    /// Syncs them in turn until none has more to write.
    fn settle(&mut self, nodes: &mut [&mut Node]) {
        let mut round = || nodes.iter_mut().map(|node| self.sync(node)).filter(|&it| it).count();
        assert!((0..30).any(|_| round() == 0), "the leases never come to rest");
    }

    fn beat(&mut self, node: &mut Node) {
        let time = node.member.time().unwrap();
        node.member.read_log(&self.log[node.read..]).unwrap();
        node.read = self.log.len();
        for line in node.member.unlogged(false).unwrap() {
            node.member.logged(&line.id).unwrap();
            self.log.push(line.text);
        }
        node.member.keep_contact(time).unwrap();
    }

    fn show_ledgers(&self, node: &mut Node) {
        for (key, (revision, value)) in &self.ledgers {
            node.member.read_ledger(key, *revision, value.as_bytes()).unwrap();
        }
    }

    fn swap(&mut self, swap: &Swap) -> Option<u64> {
        (self.ledgers.get(&swap.key).map_or(0, |kept| kept.0) == swap.revision).then(|| {
            self.ledgers.insert(swap.key.clone(), (swap.revision + 1, swap.value.clone()));
            swap.revision + 1
        })
    }
}

impl Node {
    fn admit(&self, principal: &str) -> Result<Ticket, Code> {
        self.gate.admit(&Request::new(principal, "turn")).map_err(|error| error.code().unwrap())
    }

    fn is_stopped(&self, principal: &str) -> bool {
        matches!(self.admit(principal), Err(Code::AgentStopped | Code::VesselStopped))
    }
}
