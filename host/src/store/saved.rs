//! The state that outlives the process: one JSON value in each row of the `state` table.

use std::collections::BTreeMap;

use rusqlite::{Connection, OptionalExtension};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use workticket::Now;

use super::Head;
use super::checksum::Checksum;
use super::error::Fault;
use crate::error::Error;
use crate::fleet::Enlistment;
use crate::gate::State;

pub(super) trait Saved: Serialize + DeserializeOwned {
    const SECTION: &str;

    /// Unique in its section.
    fn name(&self) -> String {
        String::new()
    }

    fn all(database: &Connection) -> Result<Vec<Self>, Fault> {
        let mut query = database.prepare_cached("SELECT value FROM state WHERE section = ?")?;
        let values = query.query_map([Self::SECTION], |row| row.get::<_, String>(0))?;
        values.map(|value| Ok(serde_json::from_str(&value?)?)).collect()
    }

    fn only(database: &Connection) -> Result<Self, Fault> {
        let missing = || Fault::damaged(format_args!("its {} is missing", Self::SECTION));
        Self::all(database)?.pop().ok_or_else(missing)
    }
}

/// A change to the `state` table.
pub(super) struct Row {
    section: &'static str,
    name: String,
    value: Option<String>,
}

impl Row {
    pub(super) fn put<T: Saved>(value: &T) -> Self {
        Self { section: T::SECTION, name: value.name(), value: Some(json!(value).to_string()) }
    }

    pub(super) fn remove<T: Saved>(name: String) -> Self {
        Self { section: T::SECTION, name, value: None }
    }

    pub(super) fn write(&self, database: &Connection, sum: &mut Checksum) -> Result<(), Fault> {
        let (section, name) = (self.section, self.name.as_str());
        let old = database
            .prepare_cached("SELECT value FROM state WHERE section = ? AND name = ?")?
            .query_row([section, name], |row| row.get::<_, String>(0));
        if let Some(old) = old.optional()? {
            sum.remove([section, name, &old]);
        }
        if let Some(value) = &self.value {
            sum.add([section, name, value]);
            let put = "INSERT INTO state VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET value = ?3";
            database.prepare_cached(put)?.execute([section, name, value])?;
        } else {
            let remove = "DELETE FROM state WHERE section = ? AND name = ?";
            database.prepare_cached(remove)?.execute([section, name])?;
        }
        Ok(())
    }
}

/// Where the store stands. Every transaction rewrites it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Ledger {
    pub(super) head: Head,
    /// Where the chain starts, once retention has removed its beginning.
    pub(super) base: Head,
    /// What the blocks take.
    pub(super) bytes: u64,
    pub(super) last_id: u64,
    /// The end of the journal's own chain, which retention does not shorten.
    pub(super) outcomes: Head,
    /// Makes each version differ, so that SQLite writes and syncs it.
    pub(super) commits: u64,
    /// Left behind by an owner that did not close the store.
    pub(super) owner: Option<Owner>,
    /// What was about to happen, and when.
    pub(super) intent: Option<(Grant, u64)>,
}

impl Saved for Ledger {
    const SECTION: &str = "ledger";
}

/// The process whose gate owns a store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Owner {
    /// Its process id.
    pub pid: u32,
    /// When it opened the store, in nanoseconds since the Unix epoch.
    pub since: u64,
    /// Random and public. Signatures cover it, so that no order is good for another owner.
    pub run: String,
}

/// A change that gives authority, and so is written before it is made.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Grant {
    Lift { name: Option<String> },
    TopUp { account: String, amounts: Vec<(String, u64)> },
}

impl Grant {
    /// Returns whether it changed anything.
    pub(crate) fn apply(&self, state: &mut State, now: Now) -> Result<bool, Error> {
        state.require_open()?;
        match self {
            Self::Lift { name } => state.lift(name.as_deref(), now),
            Self::TopUp { account, amounts } => {
                let amounts: Vec<_> =
                    amounts.iter().map(|(unit, amount)| (unit.as_str(), *amount)).collect();
                state.core.top_up(account, &amounts, now).map_err(|error| state.error(error))?;
                Ok(true)
            }
        }
    }
}

/// The text of the policy last in force.
#[derive(Serialize, Deserialize)]
pub(super) struct SavedPolicy(pub(super) String);

impl Saved for SavedPolicy {
    const SECTION: &str = "policy";
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SavedPrincipal {
    pub(super) id: String,
    pub(super) rank: String,
    pub(super) state: String,
    pub(super) callsign: Option<String>,
    pub(super) aliases: Vec<String>,
    pub(super) grants: Vec<String>,
    pub(super) clearance: Option<String>,
    pub(super) account: Option<String>,
}

impl Saved for SavedPrincipal {
    const SECTION: &str = "principal";

    fn name(&self) -> String {
        self.id.clone()
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct SavedStop {
    pub(super) name: Option<String>,
    pub(super) reason: String,
    pub(super) since: u64,
    pub(super) ignores_case: bool,
    pub(super) marked: Vec<String>,
}

impl Saved for SavedStop {
    const SECTION: &str = "stop";

    fn name(&self) -> String {
        json!(self.name).to_string()
    }
}

impl Saved for Enlistment {
    const SECTION: &str = "fleet";
}

/// One unit of one account. A policy that lacks either leaves the row alone.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SavedSpend {
    pub(super) account: String,
    pub(super) unit: String,
    pub(super) window_ends: u64,
    pub(super) spent: u64,
    pub(super) top_up: u64,
}

impl Saved for SavedSpend {
    const SECTION: &str = "spend";

    fn name(&self) -> String {
        json!([self.account, self.unit]).to_string()
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct SavedHold {
    pub(super) id: u64,
    pub(super) ticket: u64,
    pub(super) principal: String,
    pub(super) kind: String,
    pub(super) sink: Option<String>,
    /// The one that pays, then those above it.
    pub(super) accounts: Vec<String>,
    pub(super) amounts: BTreeMap<String, u64>,
}

impl Saved for SavedHold {
    const SECTION: &str = "hold";

    fn name(&self) -> String {
        self.id.to_string()
    }
}

/// All that a new gate takes over.
pub(super) struct Snapshot {
    pub(super) checksum: Checksum,
    pub(super) ledger: Ledger,
    pub(super) principals: Vec<SavedPrincipal>,
    pub(super) stops: Vec<SavedStop>,
    pub(super) enlistment: Option<Enlistment>,
    pub(super) spends: Vec<SavedSpend>,
    pub(super) holds: Vec<SavedHold>,
}

impl Snapshot {
    pub(super) fn load(database: &Connection) -> Result<Self, Fault> {
        let moment = database.unchecked_transaction()?;
        let mut stops = SavedStop::all(&moment)?;
        stops.sort_by_key(|stop| stop.since);
        Ok(Self {
            checksum: Checksum::check(&moment)?
                .ok_or_else(|| Fault::damaged(Checksum::MISMATCH))?,
            ledger: Ledger::only(&moment)?,
            principals: SavedPrincipal::all(&moment)?,
            stops,
            enlistment: Enlistment::all(&moment)?.pop(),
            spends: SavedSpend::all(&moment)?,
            holds: SavedHold::all(&moment)?,
        })
    }
}
