//! What was refused or would have been, counted by kind, check, sink, reason and call site.

use std::collections::BTreeMap;
use std::hash::Hash;

use serde::Serialize;
use workticket::{Check, Code, EventKind, Observed, Sink};

use super::leaders::Leaders;
use super::span::Span;
use crate::store::StoredEvent;

const KINDS: usize = 24;
const REASONS: usize = 15;
const SITES: usize = 20;
/// Puts kinds with a refusal or a disagreement ahead of those that are only busy.
const TROUBLE_WEIGHT: u64 = 1 << 24;

#[derive(Default, Serialize)]
pub(super) struct Refusals {
    pub(super) totals: Tally,
    kinds: Leaders<Kind>,
    reasons: Leaders<Reason>,
    sites: Leaders<Site>,
    /// By the name of the check or the sink.
    #[serde(skip)]
    pub(super) parts: BTreeMap<&'static str, Part>,
    /// Shadowed requests that got no ticket, being malformed or finding no room.
    #[serde(skip)]
    pub(super) stand_ins: u64,
}

#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Tally {
    /// Requests and renewals.
    pub(super) decisions: u64,
    /// Those that failed a shadowed check.
    pub(super) would_deny: u64,
    /// Calls that a shadowed sink let through.
    pub(super) would_refuse: u64,
    /// What an enforced check or sink did turn away.
    pub(super) refused: u64,
    without_ticket: u64,
    /// Decisions for which the host gave its own verdict.
    compared: u64,
    /// The host admitted what the gate would not.
    pub(super) stricter: u64,
    /// The host refused what the gate admits.
    looser: u64,
}

#[derive(Clone, Default)]
pub(super) struct Part {
    pub(super) tally: Tally,
    /// Of the would-be refusals.
    pub(super) codes: BTreeMap<Code, u64>,
}

#[derive(Default, Serialize)]
struct Kind {
    name: Option<String>,
    #[serde(flatten)]
    tally: Tally,
}

#[derive(Default, Serialize)]
struct Reason {
    code: Option<Code>,
    check: Option<Check>,
    sink: Option<Sink>,
    principal: Option<String>,
    kind: Option<String>,
    name: Option<String>,
    count: u64,
}

#[derive(Default, Serialize)]
struct Site {
    site: Option<String>,
    sink: Option<Sink>,
    /// The name in its first call.
    name: Option<String>,
    count: u64,
}

impl Refusals {
    pub(super) fn survey(&mut self, event: &StoredEvent) {
        if !is_judged(event) {
            return;
        }
        let count = u64::from(event.count);
        let is_trouble = event.code.is_some() || event.observed == Some(Observed::Refuse);
        self.kinds.survey(event.kind, if is_trouble { count * TROUBLE_WEIGHT } else { count });
        if event.code == Some(Code::TicketMissing) {
            self.sites.survey((event.detail, event.sink), count);
        } else if event.shadowed {
            self.reasons.survey(Reason::key(event), count);
        }
    }

    pub(super) fn choose(&mut self) {
        self.kinds.choose(KINDS);
        self.reasons.choose(REASONS);
        self.sites.choose(SITES);
    }

    pub(super) fn count(&mut self, event: &StoredEvent) {
        if !is_judged(event) {
            return;
        }
        self.totals.count(event);
        let kind = || Kind { name: event.kind.map(String::from), ..Kind::default() };
        self.kinds.row(event.kind, kind).tally.count(event);

        let (Some(code), count) = (event.code, u64::from(event.count)) else { return };
        if let Some(name) = event.sink.map(Sink::name).or(event.check.map(Check::name)) {
            let part = self.parts.entry(name).or_default();
            part.tally.count(event);
            if event.shadowed {
                *part.codes.entry(code).or_default() += count;
            }
        }
        if event.event == EventKind::Denied && event.shadowed {
            self.stand_ins += count;
        }
        if code == Code::TicketMissing {
            self.sites.row((event.detail, event.sink), || Site::of(event)).count += count;
        } else if event.shadowed {
            self.reasons.row(Reason::key(event), || Reason::of(event)).count += count;
        }
    }
}

impl Tally {
    fn count(&mut self, event: &StoredEvent) {
        let (fails, is_decision) = (event.code.is_some(), event.event != EventKind::Refused);
        for (total, applies) in [
            (&mut self.decisions, is_decision),
            (&mut self.would_deny, event.shadowed && is_decision),
            (&mut self.would_refuse, event.shadowed && !is_decision),
            (&mut self.refused, fails && !event.shadowed),
            (&mut self.without_ticket, event.code == Some(Code::TicketMissing)),
            (&mut self.compared, event.observed.is_some()),
            (&mut self.stricter, fails && event.observed == Some(Observed::Admit)),
            (&mut self.looser, !fails && event.observed == Some(Observed::Refuse)),
        ] {
            *total += u64::from(applies) * u64::from(event.count);
        }
    }
}

impl Reason {
    fn key<'a>(event: &StoredEvent<'a>) -> impl Hash + use<'a> {
        let kind = event.kind.or(event.detail);
        (event.code, event.check, event.sink, event.principal, kind, event.name)
    }

    fn of(event: &StoredEvent) -> Self {
        // A decision keeps a principal or a kind that the gate does not know as its own text.
        let (principal, kind, name) = match event.sink {
            Some(_) => (event.principal, event.kind, event.name),
            None => (event.principal.or(event.name), event.kind.or(event.detail), None),
        };
        let [principal, kind, name] = [principal, kind, name].map(|text| text.map(String::from));
        let StoredEvent { code, check, sink, .. } = *event;
        Self { code, check, sink, principal, kind, name, count: 0 }
    }
}

impl Site {
    fn of(event: &StoredEvent) -> Self {
        let [site, name] = [event.detail, event.name].map(|text| text.map(String::from));
        Self { site, sink: event.sink, name, count: 0 }
    }
}

/// Counts for each step of the span.
#[derive(Serialize)]
pub(super) struct Activity {
    pub(super) admitted: Vec<u64>,
    pub(super) would_deny: Vec<u64>,
    pub(super) denied: Vec<u64>,
    pub(super) would_refuse: Vec<u64>,
    pub(super) refused: Vec<u64>,
    pub(super) stops: Vec<u64>,
}

impl Activity {
    pub(super) fn new(span: Span) -> Self {
        let [admitted, would_deny, denied, would_refuse, refused, stops] =
            std::array::from_fn(|_| vec![0; span.steps]);
        Self { admitted, would_deny, denied, would_refuse, refused, stops }
    }

    pub(super) fn count(&mut self, event: &StoredEvent, span: Span) {
        let series = match event.event {
            EventKind::Stopped => &mut self.stops,
            EventKind::Refused if event.shadowed => &mut self.would_refuse,
            EventKind::Refused => &mut self.refused,
            _ if !is_judged(event) => return,
            _ if event.shadowed => &mut self.would_deny,
            _ if event.code.is_some() => &mut self.denied,
            _ => &mut self.admitted,
        };
        series[span.step_at(event.at)] += u64::from(event.count);
    }
}

/// Whether it is a decision or a sink's refusal.
fn is_judged(event: &StoredEvent) -> bool {
    use EventKind::{Admitted, Denied, Escalated, Refused, Renewed};
    matches!(event.event, Admitted | Denied | Escalated | Renewed | Refused)
}
