//! The lines of a fleet's log of stops.
//!
//! Every stop has a random id, and a lift names the ids that it undoes. So no lift reaches a stop
//! that its maker had not seen, whatever the clocks say and however often a line is replayed.

use std::collections::BTreeSet;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::error::Error;
use crate::store::{OperatorKey, fit_stop, random_hex};

/// In the place of a store's run, so that no signature is good in both.
const SIGNED_FOR: &str = "fleet";

/// A stop that holds across a fleet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stop {
    /// Random.
    pub id: String,
    /// Whom it stops; `None` for the vessel.
    pub name: Option<String>,
    /// Why.
    pub reason: String,
    /// When it was made, in seconds since the Unix epoch.
    pub since: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Lift {
    pub(super) id: String,
    pub(super) name: Option<String>,
    pub(super) undoes: BTreeSet<String>,
    /// The stops that go on standing, but not for the principal whose id is `name`.
    pub(super) frees_from: BTreeSet<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "order", rename_all = "snake_case")]
pub(super) enum Order {
    Stop(Stop),
    Lift(Lift),
}

/// A stop or a lift, ready to be added to the log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Line {
    /// The order's id.
    pub id: String,
    /// JSON; for a lift, then a newline and the signature.
    pub text: String,
}

pub(super) fn new_id() -> Result<String, Error> {
    random_hex::<12>().map_err(Error::System)
}

impl Stop {
    pub(super) fn new(name: Option<&str>, reason: &str, utc: u64) -> Result<Self, Error> {
        let reason = fit_stop(name, reason)?;
        Ok(Self { id: new_id()?, name: name.map(String::from), reason, since: utc / 1_000_000_000 })
    }

    pub(super) fn line(&self) -> Line {
        Line { id: self.id.clone(), text: json!(Order::Stop(self.clone())).to_string() }
    }
}

impl Lift {
    /// Undoes the `standing` stops that `is_undone` picks. With `may_be_id`, it also frees the
    /// principal whose id is `name` from the rest.
    pub(super) fn new(
        name: Option<&str>,
        standing: &[Stop],
        may_be_id: bool,
        is_undone: impl Fn(&Stop) -> bool,
    ) -> Result<Self, Error> {
        let (undone, rest): (Vec<_>, Vec<_>) = standing.iter().partition(|stop| is_undone(stop));
        let rest = rest.into_iter().filter(|stop| may_be_id && stop.name.is_some());
        Ok(Self {
            id: new_id()?,
            name: name.map(String::from),
            undoes: undone.into_iter().map(|stop| stop.id.clone()).collect(),
            frees_from: rest.map(|stop| stop.id.clone()).collect(),
        })
    }

    pub(super) fn line(&self, key: &OperatorKey) -> Line {
        let text = json!(Order::Lift(self.clone())).to_string();
        Line { id: self.id.clone(), text: format!("{text}\n{}", key.sign(SIGNED_FOR, &text)) }
    }
}

impl Order {
    /// The order, and whether it is to be obeyed. `None` if the text is no order.
    pub(super) fn parse(text: &[u8], key: Option<&OperatorKey>) -> Option<(Self, bool)> {
        let text = str::from_utf8(text).ok()?;
        let (line, signature) = text.split_once('\n').unwrap_or((text, ""));
        let order = serde_json::from_str(line).ok()?;
        let is_good = matches!(order, Self::Stop(_))
            || key.is_some_and(|key| key.has_signed(SIGNED_FOR, line, signature));
        Some((order, is_good))
    }
}

impl Line {
    /// A stop, for an operator with no gate. With no name it stops the vessel.
    pub fn stop(name: Option<&str>, reason: &str) -> Result<Self, Error> {
        let utc = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        Ok(Stop::new(name, reason, utc)?.line())
    }

    /// A lift of the stops that `log` has under exactly this name. If the name is a principal's id,
    /// it also frees that principal from the others there.
    pub fn lift(
        name: Option<&str>,
        log: &[impl AsRef<[u8]>],
        key: &OperatorKey,
    ) -> Result<Self, Error> {
        let standing = standing(log, Some(key));
        let lift = Lift::new(name, &standing, name.is_some(), |stop| stop.name.as_deref() == name)?;
        Ok(lift.line(key))
    }
}

/// The stops in `log` that no lift has undone, oldest first. With no key to check lifts by, it
/// takes them on trust, which no gate does.
pub fn standing(log: &[impl AsRef<[u8]>], key: Option<&OperatorKey>) -> Vec<Stop> {
    let (mut stops, mut passed) = (Vec::new(), HashSet::default());
    for (order, is_good) in log.iter().filter_map(|text| Order::parse(text.as_ref(), key)) {
        match order {
            Order::Stop(stop) => stops.push(stop),
            Order::Lift(lift) if is_good || key.is_none() => passed.extend(lift.undoes),
            Order::Lift(_) => {}
        }
    }
    stops.retain(|stop| passed.insert(stop.id.clone()));
    stops
}
