//! A crew of agents, the kinds of work, and requests whose right answers are known.
//!
//! `python/workload.py` builds the same crew and requests; change them together.

/// Ranks run from 0, the lowest.
pub const RANKS: usize = 4;
/// The size of the crew.
pub const AGENTS: usize = 100;
/// How many kinds of work there are.
pub const KINDS: usize = 18;
/// How many tools there are, each in a class of its own.
pub const TOOLS: usize = 32;
/// How many of the tools each agent is granted.
pub const GRANTED: usize = 24;
/// How many requests there are, and how many tickets or tokens a timed check cycles over.
pub const REQUESTS: usize = 256;
/// How many of the requests are to be allowed.
pub const ALLOWED: usize = 121;

/// The agents, kinds and requests, prepared before anything is timed.
pub struct Workload {
    /// The crew.
    pub agents: Vec<Agent>,
    /// The kinds of work.
    pub kinds: Vec<Kind>,
    /// The names of the tools.
    pub tools: Vec<String>,
    /// What is asked of each contender.
    pub requests: Vec<Request>,
}

impl Workload {
    /// Asserts that `admit` answers every request rightly, given its position.
    ///
    /// Returns the positions of the allowed requests, which are the ones to time.
    pub fn verify(&self, mut admit: impl FnMut(usize) -> bool) -> Vec<usize> {
        let mut allowed = Vec::new();
        for (position, request) in self.requests.iter().enumerate() {
            assert_eq!(admit(position), self.allows(request), "wrong answer to {request:?}");
            if self.allows(request) {
                allowed.push(position);
            }
        }
        assert_eq!(allowed.len(), ALLOWED);
        allowed
    }

    /// Asserts that `check` passes just the tools that `agent` is granted, given their positions.
    pub fn verify_scope(&self, agent: &Agent, mut check: impl FnMut(usize) -> bool) {
        for (tool, name) in self.tools.iter().enumerate() {
            assert_eq!(check(tool), agent.tools.contains(&tool), "wrong answer for {name}");
        }
    }

    /// The names of the tools that `agent` is granted.
    pub fn granted<'a>(&'a self, agent: &'a Agent) -> impl Iterator<Item = &'a str> {
        agent.tools.iter().map(|&tool| self.tools[tool].as_str())
    }

    fn allows(&self, request: &Request) -> bool {
        let agent = &self.agents[request.agent];
        !agent.stopped
            && agent.active
            && agent.rank >= self.kinds[request.kind].min_rank
            && agent.tools.contains(&request.tool)
    }
}

impl Default for Workload {
    fn default() -> Self {
        let agent = |n: usize| Agent {
            name: format!("agent_{n}"),
            rank: n % RANKS,
            stopped: n % 25 == 24,
            active: n % 19 != 18,
            tools: (n..n + GRANTED).map(|tool| tool % TOOLS).collect(),
        };
        let kind = |n: usize| Kind { name: format!("kind_{n}"), min_rank: n / 5 };
        // With these strides, each of the four grounds is the only one for some denial.
        let request =
            |n: usize| Request { agent: n * 23 % AGENTS, kind: n * 7 % KINDS, tool: n * 3 % TOOLS };
        Self {
            agents: (0..AGENTS).map(agent).collect(),
            kinds: (0..KINDS).map(kind).collect(),
            tools: (0..TOOLS).map(|n| format!("tool_{n}")).collect(),
            requests: (0..REQUESTS).map(request).collect(),
        }
    }
}

/// One member of the crew.
pub struct Agent {
    /// Its id.
    pub name: String,
    /// Its rank, below [`RANKS`].
    pub rank: usize,
    /// Whether an operator has stopped it.
    pub stopped: bool,
    /// Whether its lifecycle state lets it work.
    pub active: bool,
    /// The positions of the tools that it is granted.
    pub tools: Vec<usize>,
}

/// One kind of work.
pub struct Kind {
    /// Its name.
    pub name: String,
    /// The lowest rank that may do it.
    pub min_rank: usize,
}

/// May this agent do this kind of work with this tool? Each is a position in the [`Workload`].
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// Who asks.
    pub agent: usize,
    /// For what work.
    pub kind: usize,
    /// With which tool.
    pub tool: usize,
}
