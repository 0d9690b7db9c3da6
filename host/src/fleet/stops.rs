//! Keeping a gate's stops the same as its fleet's. It all happens under the gate's lock, so a stop
//! spreads by whichever route it was made.

use std::collections::{BTreeSet, VecDeque};
use std::mem::take;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use workticket::{Now, StopInfo, Stopped};

use super::orders::{Lift, Line, Order, Stop, new_id};
use crate::error::Error;
use crate::gate::{Core, State};
use crate::store::OperatorKey;

const OUTCOMES_KEPT: usize = 8;

/// What a gate keeps from the first time that it joins, and its store with it. By the ids it can
/// tell a stop that the fleet has lifted since from one that the fleet has yet to hear of.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Enlistment {
    pub(super) gate: String,
    pub(super) standing: Vec<Stop>,
}

/// What a gate keeps while it is a member.
#[derive(Default)]
pub(super) struct Exchange {
    pub(super) key: Option<OperatorKey>,
    /// The ids of the orders that it has acted on.
    seen: HashSet<String>,
    /// What the log is not known to have, oldest first, each with the time from which to send it.
    pub(super) unlogged: Vec<(Line, u64)>,
    pub(super) outcomes: VecDeque<Outcome>,
}

#[derive(Default)]
pub(crate) struct Fleet {
    pub(crate) enlistment: Option<Enlistment>,
    pub(super) exchange: Option<Exchange>,
}

/// What one gate made of an order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The order's id.
    pub id: String,
    /// For a stop, what it did.
    pub stopped: Option<Stopped>,
    /// For a lift, whether it undid anything; `None` if its signature was no good here.
    pub lifted: Option<bool>,
}

impl Exchange {
    fn note(&mut self, id: &str, stopped: Option<Stopped>, lifted: Option<bool>) {
        self.outcomes.truncate(OUTCOMES_KEPT - 1);
        self.outcomes.push_front(Outcome { id: id.into(), stopped, lifted });
    }

    pub(super) fn queue(&mut self, stops: &[Stop]) {
        self.seen.extend(stops.iter().map(|stop| stop.id.clone()));
        let waiting = take(&mut self.unlogged);
        self.unlogged.extend(stops.iter().map(|stop| (stop.line(), 0)).chain(waiting));
    }
}

impl State {
    /// The one way in which a stop is made here. It is in force even after an error.
    pub(crate) fn stop(
        &mut self,
        name: Option<&str>,
        reason: &str,
        now: Now,
    ) -> Result<Stopped, Error> {
        let stopped = self.stop_here(name, reason, now);
        let Some(enlistment) = &mut self.fleet.enlistment else { return Ok(stopped) };
        let stop = match Stop::new(name, reason, now.utc) {
            // Nobody could have that name, on any gate.
            Err(Error::Invalid(_)) => return Ok(stopped),
            stop => stop?,
        };
        if let Some(exchange) = &mut self.fleet.exchange {
            exchange.seen.insert(stop.id.clone());
            exchange.unlogged.push((stop.line(), 0));
            exchange.note(&stop.id, Some(stopped), None);
            self.core.observer().wake_member();
        }
        enlistment.standing.push(stop);
        Ok(stopped)
    }

    /// The one way in which a lift is made here. It spreads only if the member can sign it.
    pub(crate) fn lift(&mut self, name: Option<&str>, now: Now) -> Result<bool, Error> {
        let lifted = self.lift_here(name, now);
        let Some(enlistment) = self.fleet.enlistment.as_mut().filter(|_| lifted) else {
            return Ok(lifted);
        };
        let left: HashSet<_> = self.core.stops().map(|stop| stop.name).collect();
        let lift = Lift::new(name, &enlistment.standing, is_id(&self.core, name), |stop| {
            !left.contains(&stop.name.as_deref())
        })?;
        drop(left);
        enlistment.standing.retain(|stop| !lift.undoes.contains(&stop.id));
        if let Some(exchange) = &mut self.fleet.exchange
            && let Some(line) = exchange.key.as_ref().map(|key| lift.line(key))
        {
            exchange.seen.insert(lift.id.clone());
            // The stops that it undoes must come before it in the log.
            exchange.unlogged.iter_mut().for_each(|(_, from)| *from = 0);
            exchange.unlogged.push((line, 0));
            exchange.note(&lift.id, None, Some(true));
            self.core.observer().wake_member();
        }
        Ok(true)
    }

    /// Returns the gate's id.
    pub(super) fn enlist(&mut self, key: Option<OperatorKey>) -> Result<String, Error> {
        let enlistment = match self.fleet.enlistment.clone() {
            Some(enlistment) => enlistment,
            None => {
                let stops = self.core.stops().map(|it| Stop::new(it.name, it.reason, it.since));
                Enlistment { gate: new_id()?, standing: stops.collect::<Result<_, _>>()? }
            }
        };
        self.fleet
            .exchange
            .insert(Exchange { key, ..Exchange::default() })
            .queue(&enlistment.standing);
        self.keeping.enlistment_changed = true;
        Ok(self.fleet.enlistment.insert(enlistment).gate.clone())
    }

    /// Obeys a stop that is on its way to the log. If it is not there by `from`, this gate sends it.
    pub(super) fn overhear(&mut self, text: &[u8], from: u64, now: Now) {
        if let Some((Order::Stop(stop), _)) = Order::parse(text, None)
            && let Some(exchange) = &mut self.fleet.exchange
            && exchange.seen.insert(stop.id.clone())
        {
            exchange.unlogged.push((stop.line(), from));
            self.obey_stop(stop, now);
        }
    }

    /// Obeys lines of the log, in order. With `is_history`, a stop that they also lift ends nothing.
    pub(super) fn read_log(&mut self, orders: Vec<(Order, bool)>, is_history: bool, now: Now) {
        let mut moot = HashSet::default();
        for (order, is_good) in &orders {
            if let (Order::Lift(lift), true) = (order, is_history && *is_good) {
                moot.extend(lift.undoes.iter().cloned());
            }
        }
        let mut logged = HashSet::default();
        for (order, is_good) in orders {
            let Some(exchange) = &mut self.fleet.exchange else { return };
            let (Order::Stop(Stop { id, .. }) | Order::Lift(Lift { id, .. })) = &order;
            if !is_good {
                exchange.note(id, None, None);
                continue;
            }
            logged.insert(id.clone());
            match (exchange.seen.insert(id.clone()), order) {
                (true, Order::Stop(stop)) if !moot.contains(&stop.id) => self.obey_stop(stop, now),
                (true, Order::Lift(lift)) => self.obey_lift(&lift, now),
                _ => {}
            }
        }
        if let Some(exchange) = &mut self.fleet.exchange {
            exchange.unlogged.retain(|(line, _)| !logged.contains(&line.id));
        }
    }

    fn obey_stop(&mut self, stop: Stop, now: Now) {
        let stopped = self.stop_here(stop.name.as_deref(), &stop.reason, now);
        if let Fleet { enlistment: Some(enlistment), exchange: Some(exchange) } = &mut self.fleet {
            exchange.note(&stop.id, Some(stopped), None);
            enlistment.standing.push(stop);
        }
    }

    fn obey_lift(&mut self, lift: &Lift, now: Now) {
        let Some(Enlistment { standing, .. }) = &mut self.fleet.enlistment else { return };
        let undone = standing.extract_if(.., |stop| lift.undoes.contains(&stop.id));
        let mut names: BTreeSet<_> = undone.map(|stop| stop.name).collect();
        let mut lifted = !names.is_empty();
        // For each name that stays stopped, whether the lift frees its principal from all those stops.
        let mut staying = HashMap::default();
        for stop in standing {
            *staying.entry(stop.name.clone()).or_insert(true) &= lift.frees_from.contains(&stop.id);
        }
        let freed = lift.name.as_deref().filter(|&name| is_id(&self.core, Some(name)));
        let mut kept = Vec::new();
        for stop in self.core.stops() {
            let name = stop.name.map(String::from);
            let Some(&frees) = staying.get(&name) else { continue };
            let mut marked = marked_by(&self.core, stop.name);
            if marked.extract_if(.., |id| frees && Some(id.as_str()) == freed).count() > 0 {
                lifted |= names.insert(lift.name.clone());
            }
            kept.push((name, stop.reason.to_owned(), stop.since, stop.ignores_case, marked));
        }

        // The core's lift goes by name alone, so what it takes too much is put back.
        for name in names.iter().filter(|&name| staying.get(name) != Some(&false)) {
            self.lift_here(name.as_deref(), now);
        }
        for (name, reason, since, ignores_case, marked) in kept {
            let saved = StopInfo { name: name.as_deref(), reason: &reason, since, ignores_case };
            self.core.restore_stop(&saved, &marked.iter().map(String::as_str).collect::<Vec<_>>());
        }
        self.keeping.enlistment_changed = true;
        if let Some(exchange) = &mut self.fleet.exchange {
            exchange.note(&lift.id, None, Some(lifted));
        }
    }

    fn stop_here(&mut self, name: Option<&str>, reason: &str, now: Now) -> Stopped {
        self.keeping.enlistment_changed = true;
        self.keeping.note_stops([name]);
        match name {
            Some(name) => self.core.stop(name, reason, now),
            None => self.core.stop_vessel(reason, now),
        }
    }

    fn lift_here(&mut self, name: Option<&str>, now: Now) -> bool {
        self.keeping.enlistment_changed = true;
        let Some(name) = name else {
            self.keeping.note_stops([None]);
            return self.core.lift_vessel(now);
        };
        let marking =
            self.core.resolve(name).into_iter().flat_map(|id| self.core.stops_marking(id));
        self.keeping.note_stops(self.core.stops_spelt(name).chain(marking).map(|stop| stop.name));
        self.core.lift(name, now)
    }
}

fn is_id(core: &Core, name: Option<&str>) -> bool {
    let principal = name.and_then(|name| core.principal(core.resolve(name)?));
    principal.is_some_and(|principal| Some(principal.id) == name)
}

fn marked_by(core: &Core, name: Option<&str>) -> Vec<String> {
    let marked = name.into_iter().flat_map(|name| core.marked_by(name));
    marked.filter_map(|id| Some(core.principal(id)?.id.to_owned())).collect()
}
