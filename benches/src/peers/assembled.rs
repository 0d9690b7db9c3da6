//! A gate put together by hand from governor, `CancellationToken` and slotmap.
//!
//! Names are resolved beforehand. It takes no lock of its own and records no events.

use std::num::NonZeroU32;

use governor::clock::FakeRelativeClock;
use governor::{Quota, RateLimiter};
use slotmap::{DefaultKey, SlotMap};
use tokio_util::sync::CancellationToken;

use crate::workload::{AGENTS, Request, Workload};

// Large enough that no run exhausts it, even on a clock that stands still.
const QUOTA: Quota = Quota::per_second(NonZeroU32::new(1_000_000_000).expect("not zero"))
    .allow_burst(NonZeroU32::MAX);

/// The usual budget: one limiter keyed by agent, which reads governor's own clock.
pub fn keyed_budget() -> impl Fn(usize) -> bool {
    let limiter = RateLimiter::keyed(QUOTA);
    move |agent| limiter.check_key(&agent).is_ok()
}

/// The fastest budget: a limiter for each agent, with the time supplied.
pub fn direct_budget() -> impl Fn(usize) -> bool {
    let clock = FakeRelativeClock::default();
    let limiters: Vec<_> =
        (0..AGENTS).map(|_| RateLimiter::direct_with_clock(QUOTA, clock.clone())).collect();
    move |agent| limiters[agent].check().is_ok()
}

/// The gate. `Budget` charges an agent for one unit of work, or refuses.
pub struct Assembled<Budget> {
    agents: Vec<Agent>,
    min_ranks: Vec<usize>,
    requests: Vec<Request>,
    budget: Budget,
    tickets: SlotMap<DefaultKey, (CancellationToken, Request)>,
}

impl<Budget: Fn(usize) -> bool> Assembled<Budget> {
    /// Enrolls the workload's agents.
    pub fn new(workload: &Workload, budget: Budget) -> Self {
        let agents = workload.agents.iter().map(|agent| Agent {
            rank: agent.rank,
            stopped: agent.stopped,
            active: agent.active,
            tools: agent.tools.iter().fold(0, |mask, tool| mask | (1 << tool)),
            stop: CancellationToken::new(),
        });
        Self {
            agents: agents.collect(),
            min_ranks: workload.kinds.iter().map(|kind| kind.min_rank).collect(),
            requests: workload.requests.clone(),
            budget,
            tickets: SlotMap::new(),
        }
    }

    /// Decides one request and closes its ticket, if it got one.
    #[inline]
    pub fn admit(&mut self, position: usize) -> bool {
        let ticket = self.decide(self.requests[position]);
        ticket.is_some_and(|ticket| self.tickets.remove(ticket).is_some())
    }

    fn decide(&mut self, request: Request) -> Option<DefaultKey> {
        let agent = &self.agents[request.agent];
        let allowed = !agent.stopped
            && agent.active
            && agent.rank >= self.min_ranks[request.kind]
            && agent.tools & (1 << request.tool) != 0
            && (self.budget)(request.agent);
        allowed.then(|| self.tickets.insert((agent.stop.child_token(), request)))
    }
}

struct Agent {
    rank: usize,
    // A flag is quicker to read than `stop`, which takes a lock.
    stopped: bool,
    active: bool,
    tools: u32,
    stop: CancellationToken,
}
