//! Strict JSON: a tree that borrows from its input, and refuses what readers disagree about.
//!
//! `serde_json` does the parsing, and itself refuses `NaN`, lone surrogates and deep nesting.

mod canon;
mod field;

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Number;

pub(crate) use self::canon::{canon, canon_of_sorted, to_value};
pub(crate) use self::field::{Field, now};
use crate::error::{Error, Result};
use crate::words::quoted;

/// Five times what the largest receipt needs. It bounds the tree's memory whatever the input.
const MAX_VALUES: usize = 4_000_000;

/// An integer beyond 64 bits reaches us as a float of at least this size, having lost digits.
const TOO_LARGE: f64 = 18_446_744_073_709_551_616.0;

pub(crate) enum Json<'a> {
    Null,
    Bool(bool),
    Number(Number),
    Text(Cow<'a, str>),
    Array(Vec<Json<'a>>),
    /// Sorted by key, and no key repeats.
    Object(Vec<(Cow<'a, str>, Json<'a>)>),
}

impl<'a> Json<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self> {
        let text = str::from_utf8(bytes)
            .map_err(|cause| Error::Invalid(format!("not UTF-8 ({cause}); save it as UTF-8")))?;
        let mut parser = serde_json::Deserializer::from_str(text);
        Builder { room: &Cell::new(MAX_VALUES) }
            .deserialize(&mut parser)
            .and_then(|json| parser.end().map(|()| json))
            .map_err(|cause| Error::Invalid(format!("not strict JSON: {cause}")))
    }
}

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(value) => value.serialize(serializer),
            Self::Number(value) => value.serialize(serializer),
            Self::Text(value) => value.serialize(serializer),
            Self::Array(items) => items.serialize(serializer),
            Self::Object(entries) => serializer.collect_map(entries.iter().map(|(k, v)| (k, v))),
        }
    }
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Clone, Copy)]
struct Builder<'r> {
    room: &'r Cell<usize>,
}

type Built<'a, E> = std::result::Result<Json<'a>, E>;

impl<'a> DeserializeSeed<'a> for Builder<'_> {
    type Value = Json<'a>;

    fn deserialize<D: Deserializer<'a>>(self, parser: D) -> Built<'a, D::Error> {
        let Some(room) = self.room.get().checked_sub(1) else {
            return Err(de::Error::custom(format_args!("more than {MAX_VALUES} values")));
        };
        self.room.set(room);
        parser.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Builder<'_> {
    type Value = Json<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Built<'a, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Built<'a, E> {
        Ok(Json::Bool(value))
    }

    fn visit_u64<E>(self, value: u64) -> Built<'a, E> {
        Ok(Json::Number(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Built<'a, E> {
        Ok(Json::Number(value.into()))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Built<'a, E> {
        let number = Number::from_f64(value).filter(|_| value.abs() < TOO_LARGE);
        number.map(Json::Number).ok_or_else(|| E::custom("number out of range"))
    }

    fn visit_borrowed_str<E>(self, value: &'a str) -> Built<'a, E> {
        Ok(Json::Text(value.into()))
    }

    fn visit_str<E>(self, value: &str) -> Built<'a, E> {
        Ok(Json::Text(value.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut array: A) -> Built<'a, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = array.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Json::Array(items))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Built<'a, A::Error> {
        let mut entries = Vec::new();
        while let Some(Key(key)) = object.next_key()? {
            entries.push((key, object.next_value_seed(self)?));
        }
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        match entries.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            Some(pair) => Err(de::Error::custom(format_args!(
                "duplicate key {} in the object that ends",
                quoted(&pair[0].0)
            ))),
            None => Ok(Json::Object(entries)),
        }
    }
}
