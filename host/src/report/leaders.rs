//! The heaviest few among any number of keys, in bounded memory.

use std::cmp::Reverse;
use std::hash::{BuildHasher, Hash};

use foldhash::HashMap;
use foldhash::quality::FixedState;
use serde::ser::{Serialize, SerializeStruct, Serializer};

/// The choice is exact up to this many keys. Past it, a key's weight may be underrated by at most
/// `2 / CANDIDATES` of all the weight (Misra and Gries).
const CANDIDATES: usize = 8192;

/// A table with a row for each chosen key, and one for the rest. Keys are held only as hashes.
#[derive(Default)]
pub(super) struct Leaders<Row> {
    weights: HashMap<u64, u64>,
    places: HashMap<u64, usize>,
    rows: Vec<Option<Row>>,
    rest: Option<Row>,
}

impl<Row: Default> Leaders<Row> {
    pub(super) fn survey(&mut self, key: impl Hash, weight: u64) {
        if self.weights.len() > CANDIDATES {
            let mut weights: Vec<_> = self.weights.values().copied().collect();
            let median = *weights.select_nth_unstable(CANDIDATES / 2).1;
            self.weights.retain(|_, weight| {
                *weight = weight.saturating_sub(median);
                *weight > 0
            });
        }
        super::add(self.weights.entry(fingerprint(key)).or_default(), weight);
    }

    /// Ends the survey, and keeps the `most` heaviest keys.
    pub(super) fn choose(&mut self, most: usize) {
        let mut keys: Vec<_> = std::mem::take(&mut self.weights).into_iter().collect();
        keys.sort_unstable_by_key(|&(key, weight)| (Reverse(weight), key));
        self.places = keys.iter().take(most).map(|&(key, _)| key).zip(0..).collect();
        self.rows.resize_with(self.places.len(), || None);
    }

    /// The key's own row, which `labelled` makes at first sight, or that of the rest.
    pub(super) fn row(&mut self, key: impl Hash, labelled: impl FnOnce() -> Row) -> &mut Row {
        match self.places.get(&fingerprint(key)) {
            Some(&place) => self.rows[place].get_or_insert_with(labelled),
            None => self.rest.get_or_insert_default(),
        }
    }
}

impl<Row> Leaders<Row> {
    /// Heaviest first.
    pub(super) fn rows(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().flatten()
    }

    pub(super) fn rest(&self) -> Option<&Row> {
        self.rest.as_ref()
    }
}

impl<Row: Serialize> Serialize for Leaders<Row> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut table = serializer.serialize_struct("Leaders", 2)?;
        table.serialize_field("rows", &self.rows().collect::<Vec<_>>())?;
        table.serialize_field("rest", &self.rest)?;
        table.end()
    }
}

/// The seed is fixed so that one store always gives one page.
pub(super) fn fingerprint(key: impl Hash) -> u64 {
    FixedState::default().hash_one(key)
}
