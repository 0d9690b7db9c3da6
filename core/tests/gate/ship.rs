//! A gate with a small crew and a clock of its own, and short ways to call it.

pub use std::time::Duration;

pub use workticket::*;
use workticket_model::Roomy;

pub const MODEL: Effect = Effect::at(Sink::Model);
pub const READ: Effect = Effect::named(Sink::Tool, "read_file");
pub const WEB: Effect = Effect::named(Sink::Egress, "example.com");
/// The place of the unit `tokens`; `calls` is first.
pub const TOKENS: usize = 1;
pub const SECOND: u64 = 1_000_000_000;
/// 2026-01-31, a minute before midnight.
pub const START: Now = Now { monotonic: 1000 * SECOND, utc: 1_769_903_940 * SECOND };

/// What tests vary in the policy.
pub struct Terms {
    pub ranks: &'static [&'static str],
    pub classes: &'static [&'static str],
    pub max_depth: u64,
    pub run_cap: u64,
    pub crew_limit: u64,
    pub window: Window,
    pub overdraft: bool,
}

pub const TERMS: Terms = Terms {
    ranks: &["ensign", "lieutenant", "commander"],
    classes: &["think", "read", "web", "shell"],
    max_depth: 4,
    run_cap: 1000,
    crew_limit: 1000,
    window: Window::Day,
    overdraft: false,
};

impl Terms {
    pub fn policy(&self) -> Policy<Roomy> {
        self.builder().finish().unwrap()
    }

    pub fn builder(&self) -> PolicyBuilder<Roomy> {
        let mut policy = PolicyBuilder::new();
        self.ranks.iter().for_each(|rank| policy.rank(rank).unwrap());
        policy.clearance("public").unwrap();
        policy.clearance("secret").unwrap();
        policy.fact("mentioned").unwrap();
        policy.max_depth(self.max_depth).unwrap();
        policy.unit("calls", &[Sink::Model, Sink::Tool], Some(1)).unwrap();
        policy.unit("tokens", &[Sink::Model], None).unwrap();
        for &class in self.classes {
            let (sink, pattern, rank) = match class {
                "think" => (Sink::Model, "*", Some(self.ranks[0])),
                "read" => (Sink::Tool, "read_*", Some(self.ranks[0])),
                "web" => (Sink::Egress, "example.com", Some("lieutenant")),
                _ => (Sink::Spawn, "git", None),
            };
            policy.class(class, false).unwrap();
            policy.pattern(class, sink, pattern).unwrap();
            rank.inspect(|rank| policy.grant(rank, class).unwrap());
        }
        policy.class("evaluator", true).unwrap();
        policy.pattern("evaluator", Sink::Tool, "read_scores").unwrap();
        self.kinds(&mut policy);

        let Self { window, overdraft, .. } = *self;
        let limit = &[("tokens", Limit::of(self.crew_limit))];
        policy.account("crew", &AccountSpec { limit, window, overdraft }).unwrap();
        let limit = &[("tokens", Limit::of(300))];
        policy.account("lab", &AccountSpec { limit, window, overdraft: false }).unwrap();
        policy.nest("lab", "crew").unwrap();
        let computer =
            SystemSpec { grants: &["think", "evaluator"], essential: true, ..Default::default() };
        policy.system("system:computer", &computer).unwrap();
        policy
            .system("system:cron", &SystemSpec { grants: &["think"], ..Default::default() })
            .unwrap();
        policy
    }

    fn kinds(&self, policy: &mut PolicyBuilder<Roomy>) {
        let rank = |rank| RuleSpec { rank: Some(rank), ..Default::default() };
        let asked =
            RuleSpec { origin: Some(Origin::Captain), facts: &["mentioned"], ..rank("lieutenant") };
        let run = KindSpec {
            max_life: Some(Duration::from_mins(25)),
            cap: &[("tokens", Limit::of(self.run_cap))],
            ..Default::default()
        };
        let build = KindSpec {
            allow: Some(&[rank("commander"), asked]),
            escalate: Some(&[rank("lieutenant")]),
            ..Default::default()
        };
        policy.kind("turn", &KindSpec::default()).unwrap();
        policy.kind("run", &run).unwrap();
        policy.kind("build", &build).unwrap();
        policy
            .kind("patrol", &KindSpec { allow: Some(&[rank("lieutenant")]), ..Default::default() })
            .unwrap();
    }
}

pub struct Ship {
    pub gate: Gate<Roomy>,
    pub now: Now,
}

/// `kim` is an ensign, `wes` a lieutenant and `una` a commander, all on the account `crew`.
pub fn ship() -> Ship {
    Ship::new(TERMS.policy(), 64, &config())
}

pub fn ship_with(terms: Terms) -> Ship {
    Ship::new(terms.policy(), 64, &config())
}

pub fn config() -> Config {
    Config::new([7; 32])
}

pub fn turn(principal: &str) -> Request<'_> {
    Request::new(principal, "turn")
}

pub fn run(principal: &str) -> Request<'_> {
    Request::new(principal, "run")
}

pub fn under(parent: Ticket, request: Request) -> Request {
    Request { parent: Some(parent), ..request }
}

pub fn rank(rank: &str) -> Enrollment<'_> {
    Enrollment { rank: Some(rank), ..Default::default() }
}

impl Ship {
    pub fn new(policy: Policy<Roomy>, tickets: usize, config: &Config) -> Self {
        let gate = Gate::new(policy, Roomy::slots(tickets), Default::default(), config, START);
        let mut ship = Self { gate: gate.unwrap(), now: START };
        for (id, name) in [("kim", "ensign"), ("wes", "lieutenant"), ("una", "commander")] {
            ship.enroll(id, Enrollment { account: Some("crew"), ..rank(name) });
        }
        ship
    }

    pub fn enroll(&mut self, id: &str, change: Enrollment) {
        self.gate.enroll(id, &change, self.now).unwrap();
    }

    pub fn reload(&mut self, terms: Terms) {
        self.gate.reload(terms.policy(), self.now).unwrap();
    }

    /// Does not tell the gate, which finds out at its next call.
    pub fn wait(&mut self, seconds: u64) {
        self.now = self.now.after(Duration::from_secs(seconds));
    }

    pub fn decide(&mut self, request: Request) -> Outcome {
        self.gate.decide(&request, self.now).unwrap()
    }

    #[track_caller]
    pub fn admission(&mut self, request: Request) -> Admission {
        match self.decide(request) {
            Outcome::Admitted(admission) => admission,
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    pub fn admit(&mut self, request: Request) -> Ticket {
        self.admission(request).ticket
    }

    #[track_caller]
    pub fn denial(&mut self, request: Request) -> (Check, Code) {
        match self.decide(request) {
            Outcome::Denied(denial) => (denial.check, denial.code),
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    pub fn denied(&mut self, request: Request) -> Code {
        self.denial(request).1
    }

    #[track_caller]
    pub fn escalate(&mut self, request: Request) -> u64 {
        match self.decide(request) {
            Outcome::Escalated(id) => id,
            other => panic!("{other:?}"),
        }
    }

    /// The exact check, which the wait-free one must never be laxer than.
    #[track_caller]
    pub fn check(&mut self, ticket: Ticket, effect: Effect) -> Result<(), Code> {
        let passes = self.passes(ticket, effect);
        let checked = self.gate.check(Some(ticket), &effect, self.now);
        assert!(
            checked.is_ok() || !passes || effect.principal.is_some(),
            "the checker passed {checked:?}"
        );
        checked
    }

    pub fn passes(&self, ticket: Ticket, effect: Effect) -> bool {
        self.gate.checker().passes(
            ticket,
            &self.gate.access(effect.sink, effect.name),
            self.now.monotonic,
        )
    }

    pub fn hold(&mut self, ticket: Ticket, tokens: u64) -> Result<Hold, Code> {
        self.gate.hold(Some(ticket), &MODEL, &[("tokens", tokens)], self.now).map_err(|error| {
            match error {
                HoldError::Refused(code) => code,
                HoldError::Invalid(error) => panic!("{error}"),
            }
        })
    }

    pub fn settle(&mut self, hold: Hold, tokens: u64) {
        self.gate.settle(hold, &[("tokens", tokens)], self.now).unwrap();
    }

    #[track_caller]
    pub fn spend(&mut self, ticket: Ticket, tokens: u64) {
        let hold = self.hold(ticket, tokens).unwrap();
        self.settle(hold, tokens);
    }

    pub fn close(&mut self, ticket: Ticket) {
        self.gate.close(ticket, self.now).unwrap();
    }

    pub fn stop(&mut self, name: &str) -> Stopped {
        self.gate.stop(name, "looping", self.now)
    }

    pub fn lift(&mut self, name: &str) -> bool {
        self.gate.lift(name, self.now)
    }

    pub fn info(&mut self, ticket: Ticket) -> TicketInfo {
        self.gate.advance(self.now);
        self.gate.ticket(ticket).unwrap()
    }

    /// The tokens that an account has spent, and those held.
    pub fn tokens(&mut self, account: &str) -> (u64, u64) {
        let balance = self.gate.balance(account, self.now).unwrap();
        (balance.spent[TOKENS], balance.held[TOKENS])
    }

    /// The events since the last call.
    pub fn events(&mut self) -> Vec<Event> {
        self.texts().into_iter().map(|(event, _)| event).collect()
    }

    /// The events since the last call, each with its name, work item and detail.
    pub fn texts(&mut self) -> Vec<(Event, [String; 3])> {
        let mut events: Vec<(Event, [Vec<u8>; 3])> = Vec::new();
        self.gate.record_mut().take(usize::MAX, self.now.utc, |entries| {
            for entry in entries {
                match (entry, events.last_mut()) {
                    (Entry::Event(event), _) => events.push((*event, Default::default())),
                    (Entry::Text(text), Some((_, texts))) => {
                        texts[text.field as usize].extend(text.bytes())
                    }
                    (Entry::Text(_), None) => {}
                }
            }
        });
        let decode = |text| String::from_utf8(text).unwrap();
        events.into_iter().map(|(event, texts)| (event, texts.map(decode))).collect()
    }
}
