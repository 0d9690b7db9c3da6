//! One stop and one budget across many gates. The rules are here, and no networking: a transport
//! carries bytes between a [`Member`] and whatever the fleet shares, as `workticket.nats` does.
//!
//! The fleet shares a log of stops and lifts, which only grows, and for each account a value that
//! is changed by compare-and-swap. For as long as it runs, a transport:
//!
//! - adds each of [`unlogged`](Member::unlogged) to the log, in order;
//! - takes a [`time`](Member::time), gives the log's new lines to [`read_log`](Member::read_log),
//!   and then calls [`keep_contact`](Member::keep_contact);
//! - gives changed values to [`read_ledger`](Member::read_ledger), tries each of
//!   [`review_leases`](Member::review_leases), and [`confirm`](Member::confirm)s those that succeed.

mod lease;
mod ledger;
mod orders;
mod stops;
mod tail;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use serde_json::json;
use workticket::{AccountId, Counts};

use lease::{Lessee, Terms};
use ledger::Ledger;
use orders::Order;
pub use orders::{Line, Stop, standing};
pub use stops::Outcome;
pub(crate) use stops::{Enlistment, Fleet};
pub use tail::{Batch, Tail};

use crate::error::Error;
use crate::gate::{Gate, State};
use crate::status::ModeStatus;
use crate::store::OperatorKey;

const BEATS_IN_TIMEOUT: u32 = 10;

/// The terms on which a gate joins.
#[derive(Clone, Debug)]
pub struct JoinOptions {
    /// How long it works without hearing from the fleet: from 0.1 seconds to an hour.
    pub timeout: Duration,
    /// The fraction of a limit that it leases ahead of need, while the fleet has room to spare.
    pub slice: f64,
    /// What lifts are signed and checked with. If omitted, its store's; with neither, no lift
    /// reaches it or leaves it.
    pub operator_key: Option<OperatorKey>,
}

/// A gate's place in a fleet. Once it is dropped, the gate gives `fleet_lost` until it joins again or
/// is told to [`work_alone`](Gate::work_alone). So does the next owner of its store.
pub struct Member {
    gate: Gate,
    terms: Terms,
    key: Option<OperatorKey>,
    /// By their keys in the fleet.
    accounts: BTreeMap<String, Lessee>,
    has_read_log: bool,
}

/// A compare-and-swap to try.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Swap {
    /// The account's key: its name in hexadecimal.
    pub key: String,
    /// The revision that the value must still have; 0 if there must be none.
    pub revision: u64,
    /// The new value, in JSON.
    pub value: String,
}

/// What a member tells the fleet of its gate.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// `enforce`, `shadow` or `staged`.
    pub mode: &'static str,
    /// How many tickets are live.
    pub tickets: usize,
    /// How many names are stopped.
    pub stops: usize,
    /// What it has decided.
    pub counts: Counts,
    /// What it made of the last few orders, newest first.
    pub outcomes: Vec<Outcome>,
}

/// Where a shared account stands, by what its members last wrote.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SharedBalance {
    /// The account's name.
    pub account: String,
    /// When its window ends, in seconds since the Unix epoch.
    pub ends: Option<u64>,
    /// What is spent, with the leases of dead members.
    pub spent: BTreeMap<String, u64>,
    /// What live members have leased beyond that.
    pub leased: BTreeMap<String, u64>,
}

impl SharedBalance {
    /// Reads an account's value.
    pub fn parse(value: &[u8]) -> Result<Self, Error> {
        let ledger = parse_ledger(value)?;
        let all = ledger.others("");
        let by_unit = |amounts| ledger.units.iter().cloned().zip(amounts).collect();
        Ok(Self {
            ends: (ledger.ends != u64::MAX).then_some(ledger.ends / 1_000_000_000),
            spent: by_unit(all.spent),
            leased: by_unit(ledger::less(&all.leased, &all.spent)),
            account: ledger.account,
        })
    }
}

fn parse_ledger(value: &[u8]) -> Result<Ledger, Error> {
    serde_json::from_slice(value)
        .map_err(|error| Error::invalid(format!("the fleet's ledger cannot be read: {error}")))
}

impl Gate {
    /// Makes it a member of a fleet. Its accounts have no room until they are leased. It has one
    /// timeout in which to make contact; one that gives `fleet_lost` already does so until then.
    pub fn join(&self, options: JoinOptions) -> Result<Member, Error> {
        let JoinOptions { timeout, slice, operator_key } = options;
        if !(0.1..=3600.0).contains(&timeout.as_secs_f64()) {
            return Err(Error::invalid("timeout must be from 0.1 to 3600 seconds"));
        }
        if !(slice > 0.0 && slice <= 0.5) {
            return Err(Error::invalid("slice must be a fraction above 0, and at most 0.5"));
        }
        let key = operator_key.or(self.store()?.and_then(|store| store.key().cloned()));
        let (id, nanos) = (orders::new_id()?, timeout.as_nanos() as u64);
        let (gate, accounts) = self.command(|state, now| {
            state.require_open()?;
            if state.fleet.exchange.is_some() {
                return Err(Error::invalid("the gate is in a fleet already; leave that first"));
            }
            state.core.share_accounts().map_err(|error| state.error(error))?;
            let gate = state.enlist(key.clone())?;
            if !state.core.has_lost_fleet() {
                state.core.keep_contact(now.monotonic + nanos, now);
            }
            let accounts = state.core.window_spends().map(|(name, window)| {
                let mut lessee = Lessee::default();
                // The fleet may have these from an earlier member.
                lessee.counted_top_up = (window.top_up, window.ends);
                (hex::encode(name), lessee)
            });
            Ok((gate, accounts.collect()))
        })?;
        let beat = nanos / u64::from(BEATS_IN_TIMEOUT);
        let terms = Terms { member: id, gate, timeout: nanos, beat, slice, is_leaving: false };
        let member = Member { gate: self.clone(), terms, key, accounts, has_read_log: false };
        // The fleet must not learn of an id that a crash could make the gate forget.
        self.flush().map(|()| member)
    }

    /// Takes a gate that has left its fleet out of it for good, and its store with it. It keeps its
    /// stops, and has each account's whole limit less its own spend.
    pub fn work_alone(&self) -> Result<(), Error> {
        self.command(|state, now| {
            state.require_open()?;
            if state.fleet.exchange.is_some() {
                return Err(Error::invalid("the gate is in a fleet; leave that first"));
            }
            if state.fleet.enlistment.take().is_some() {
                state.keeping.enlistment_changed = true;
                state.core.work_alone(now);
            }
            Ok(())
        })?;
        self.flush()
    }

    /// Whether it gives `fleet_lost`.
    pub fn has_lost_fleet(&self) -> Result<bool, Error> {
        self.read(|state| state.core.has_lost_fleet())
    }
}

impl State {
    /// A gate whose store was in a fleet knows neither the stops made since nor what the others have
    /// spent, so it starts as one that has left.
    pub(crate) fn await_fleet(&mut self, now: workticket::Now) -> Result<(), Error> {
        if self.fleet.enlistment.is_some() {
            self.core.share_accounts().map_err(|error| self.error(error))?;
            self.core.keep_contact(0, now);
        }
        Ok(())
    }
}

impl Member {
    /// Random, and new with each join.
    pub fn id(&self) -> &str {
        &self.terms.member
    }

    /// The gate's id, which its store keeps.
    pub fn gate_id(&self) -> &str {
        &self.terms.gate
    }

    /// How often to make contact.
    pub fn beat(&self) -> Duration {
        Duration::from_nanos(self.terms.beat)
    }

    /// Calls `callback` once, when there may be a line to log or a lease to review.
    pub fn on_work(&self, callback: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        let callback = Box::new(callback);
        self.gate.read(|state| state.core.observer().on_fleet_work.replace(callback)).map(drop)
    }

    /// The gate's monotonic clock.
    pub fn time(&self) -> Result<u64, Error> {
        self.gate.write(|_, now| Ok(now.monotonic))
    }

    /// Says that the gate has read all that the log held at `time`. It works for one timeout from then.
    pub fn keep_contact(&self, time: u64) -> Result<(), Error> {
        self.gate.write(|state, now| {
            state.require_open()?;
            if !self.terms.is_leaving {
                state.core.keep_contact(time.min(now.monotonic) + self.terms.timeout, now);
            }
            Ok(())
        })
    }

    /// What to tell the fleet of the gate.
    pub fn report(&self) -> Result<Report, Error> {
        self.gate.write(|state, now| {
            state.require_open()?;
            state.core.advance(now);
            let outcomes = state.fleet.exchange.iter().flat_map(|exchange| &exchange.outcomes);
            Ok(Report {
                mode: ModeStatus::from(state.core.mode()).name,
                tickets: state.core.live_tickets(),
                stops: state.core.stops().count(),
                counts: state.core.counts(),
                outcomes: outcomes.cloned().collect(),
            })
        })
    }

    /// The lines that the log is not known to have. Those that the gate only overheard are left to
    /// their maker for a while, unless `all` are asked for.
    pub fn unlogged(&self, all: bool) -> Result<Vec<Line>, Error> {
        self.gate.write(|state, now| {
            let lines = state.fleet.exchange.iter().flat_map(|exchange| &exchange.unlogged);
            let due = lines.filter(|&&(_, from)| all || from <= now.monotonic);
            Ok(due.map(|(line, _)| line.clone()).collect())
        })
    }

    /// Says that the log has taken the line with this id.
    pub fn logged(&self, id: &str) -> Result<(), Error> {
        self.gate.read(|state| {
            if let Some(exchange) = &mut state.fleet.exchange {
                exchange.unlogged.retain(|(line, _)| line.id != id);
            }
        })
    }

    /// Obeys a stop that another member is adding to the log. Lifts count only once they are there.
    pub fn overhear(&self, text: &[u8]) -> Result<(), Error> {
        self.obey(|state, now| state.overhear(text, now.monotonic + 3 * self.terms.beat, now))
    }

    /// Obeys the log's next lines; the first call gives them all. A line read twice counts once.
    pub fn read_log(&mut self, lines: &[impl AsRef<[u8]>]) -> Result<(), Error> {
        let parse = |text: &[u8]| Order::parse(text, self.key.as_ref());
        let orders = lines.iter().filter_map(|text| parse(text.as_ref())).collect();
        let is_history = !std::mem::replace(&mut self.has_read_log, true);
        self.obey(|state, now| state.read_log(orders, is_history, now))
    }

    /// Says that the log has lost lines, and is to be read again. The gate's stops go back in it.
    pub fn log_was_lost(&self) -> Result<(), Error> {
        self.gate.read(|state| {
            if let Fleet { enlistment: Some(kept), exchange: Some(exchange) } = &mut state.fleet {
                exchange.queue(&kept.standing);
            }
        })
    }

    /// Takes in an account's value. Revision 0 says that it has none.
    pub fn read_ledger(&mut self, key: &str, revision: u64, value: &[u8]) -> Result<(), Error> {
        let ledger = if revision == 0 { Ledger::default() } else { parse_ledger(value)? };
        if revision > 0 && ledger.units != self.gate.units() {
            let (theirs, ours) = (&ledger.units, self.gate.units());
            return Err(Error::invalid(format!(
                "the fleet counts in {theirs:?} and this gate in {ours:?}; join another fleet"
            )));
        }
        let lessee = self.accounts.entry(key.into()).or_default();
        (lessee.ledger, lessee.revision) = (ledger, revision);
        Ok(())
    }

    /// Gives up what the gate should no longer lease, and returns the writes that are due. Each
    /// takes the place of any earlier one for its key.
    pub fn review_leases(&mut self) -> Result<Vec<Swap>, Error> {
        let names: Vec<_> = self
            .gate
            .read(|state| state.core.window_spends().map(|(name, _)| name.to_owned()).collect())?;
        let mut swaps = Vec::new();
        for (place, name) in names.into_iter().enumerate() {
            let key = hex::encode(&name);
            let lessee = self.accounts.entry(key.clone()).or_default();
            if lessee.revision == 0 {
                (lessee.ledger.account, lessee.ledger.units) = (name, self.gate.units().into());
            }
            let revision = lessee.revision;
            let due = self.gate.write(|state, now| {
                state.core.advance(now);
                Ok(lessee.review(&mut state.core, AccountId::at(place), &self.terms, now))
            })?;
            swaps.extend(due.map(|ledger| Swap {
                key,
                revision,
                value: json!(ledger).to_string(),
            }));
        }
        Ok(swaps)
    }

    /// Says that the last write given for `key` succeeded, and has this revision. Returns whether
    /// it asks something of the other members, who had best be told to read it.
    pub fn confirm(&mut self, key: &str, revision: u64) -> Result<bool, Error> {
        let Some(lessee) = self.accounts.get_mut(key) else { return Ok(false) };
        self.gate.write(|state, now| {
            state.core.advance(now);
            Ok(lessee.confirm(&mut state.core, &self.terms, revision, now))
        })
    }

    /// Whether a call waits for other members to give something back, so that changes to the
    /// ledgers are worth reading soon.
    pub fn is_short(&self) -> bool {
        self.accounts.values().any(|lessee| lessee.is_short)
    }

    /// Makes the gate give `fleet_lost`. From now on its reviews give back all that it has not used.
    pub fn leave(&mut self) -> Result<(), Error> {
        self.terms.is_leaving = true;
        self.gate.write(|state, now| {
            state.core.keep_contact(0, now);
            Ok(())
        })
    }

    fn obey(&self, change: impl FnOnce(&mut State, workticket::Now)) -> Result<(), Error> {
        self.gate.command(|state, now| state.require_open().map(|()| change(state, now)))
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        _ = self.leave();
        _ = self.gate.read(|state| {
            state.fleet.exchange = None;
            state.core.observer().on_fleet_work.take()
        });
    }
}

impl std::fmt::Debug for Member {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Member").field("id", &self.id()).finish_non_exhaustive()
    }
}
