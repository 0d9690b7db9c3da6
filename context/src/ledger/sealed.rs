//! Records that carry the hash of their own content.

use std::ops::Deref;

use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use crate::Digest;
use crate::json::{canon, to_value};

const HASH: &str = "record_sha256";

/// The JSON object of `record`, with the hash of its canonical form added.
pub(super) fn seal(record: &impl Serialize) -> Value {
    let mut json = to_value(record);
    json[HASH] = to_value(&Digest::of(&canon(&json)));
    json
}

/// A stored record whose hash was right, and the fields of it that the ledger reads. It is written
/// back exactly as it was read.
pub(super) struct Sealed<T> {
    fields: T,
    json: Value,
}

impl<T> Sealed<T> {
    /// `json` comes from [`seal`], and includes `fields`.
    pub(super) fn new(fields: T, json: Value) -> Self {
        Self { fields, json }
    }

    pub(super) fn json(&self) -> &Value {
        &self.json
    }

    pub(super) fn into_inner(self) -> T {
        self.fields
    }
}

impl<T> Deref for Sealed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.fields
    }
}

impl<T> Serialize for Sealed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.json.serialize(serializer)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Sealed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut content = Map::deserialize(deserializer)?;
        let claimed = content.remove(HASH);
        let json = seal(&content);
        if json.get(HASH) != claimed.as_ref() {
            return Err(de::Error::custom("a record does not match its record_sha256"));
        }
        let fields = T::deserialize(&json).map_err(de::Error::custom)?;
        Ok(Self { fields, json })
    }
}
