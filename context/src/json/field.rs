//! The format's value types, read from a place in a document so that each error names its field.

use std::borrow::Cow;
use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::ISOWeekDate;

use super::Json;
use crate::error::{Error, Result};
use crate::words::quoted;

/// A value, and the way to it from the top of its document.
#[derive(Clone, Copy)]
pub(crate) struct Field<'a> {
    /// `None` for a key that its object lacks.
    value: Option<&'a Json<'a>>,
    place: Place<'a>,
}

#[derive(Clone, Copy)]
enum Place<'a> {
    Top,
    Key(&'a Field<'a>, &'a str),
    Index(&'a Field<'a>, usize),
}

impl<'a> Field<'a> {
    pub(crate) fn top(document: &'a Json<'a>) -> Self {
        Self { value: Some(document), place: Place::Top }
    }

    /// Never fails: reading a missing key, or a key of something that is no object, does.
    pub(crate) fn get<'b>(&'b self, key: &'b str) -> Field<'b> {
        let entries = match self.value {
            Some(Json::Object(entries)) => entries.as_slice(),
            _ => &[],
        };
        let value = entries.iter().find(|entry| entry.0 == key).map(|entry| &entry.1);
        Field { value, place: Place::Key(self, key) }
    }

    pub(crate) fn error(&self, problem: impl fmt::Display) -> Error {
        Error::Invalid(format!("{self} {problem}"))
    }

    pub(crate) fn require(&self, holds: bool, rule: impl fmt::Display) -> Result<()> {
        if holds { Ok(()) } else { Err(self.error(format_args!("must {rule}"))) }
    }

    /// Reads a present value with `read`, which returns `None` for anything but `kind`.
    fn read<T>(&self, kind: &str, read: impl FnOnce(&'a Json<'a>) -> Option<T>) -> Result<T> {
        let Some(value) = self.value else {
            if let Place::Key(parent, _) = self.place {
                parent.entries()?;
            }
            return Err(self.error("is missing"));
        };
        read(value).ok_or_else(|| {
            let found = match value {
                Json::Null => "null".to_owned(),
                Json::Bool(value) => value.to_string(),
                Json::Number(value) => value.to_string(),
                Json::Text(value) => quoted(value),
                Json::Array(_) => "an array".to_owned(),
                Json::Object(_) => "an object".to_owned(),
            };
            self.error(format_args!("must be {kind}, not {found}"))
        })
    }

    fn entries(&self) -> Result<&'a [(Cow<'a, str>, Json<'a>)]> {
        self.read("an object", |json| match json {
            Json::Object(entries) => Some(entries.as_slice()),
            _ => None,
        })
    }

    /// Refuses an object with a key that is not among `known`.
    pub(crate) fn only_keys(&self, known: &[&str]) -> Result<()> {
        match self.entries()?.iter().find(|entry| !known.contains(&&*entry.0)) {
            Some((key, _)) => Err(self.error(format_args!("has an unknown key {}", quoted(key)))),
            None => Ok(()),
        }
    }

    pub(crate) fn items(&self) -> Result<impl ExactSizeIterator<Item = Field<'_>>> {
        let items = self.read("an array", |json| match json {
            Json::Array(items) => Some(items),
            _ => None,
        })?;
        let field = |(n, item)| Field { value: Some(item), place: Place::Index(self, n) };
        Ok(items.iter().enumerate().map(field))
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(self.value, Some(Json::Null))
    }

    /// Whether this is exactly the string `expected`.
    pub(crate) fn says(&self, expected: &str) -> bool {
        matches!(self.value, Some(Json::Text(text)) if text == expected)
    }

    pub(crate) fn bool(&self) -> Result<bool> {
        self.read("true or false", |json| match json {
            Json::Bool(value) => Some(*value),
            _ => None,
        })
    }

    pub(crate) fn number(&self) -> Result<f64> {
        self.read("a number of 0 or more", |json| match json {
            Json::Number(number) => number.as_f64().filter(|value| *value >= 0.0),
            _ => None,
        })
    }

    pub(crate) fn nat(&self) -> Result<u64> {
        self.read("an integer of 0 or more", |json| match json {
            Json::Number(number) => number.as_u64(),
            _ => None,
        })
    }

    pub(crate) fn pos(&self) -> Result<u64> {
        let value = self.nat()?;
        self.require(value > 0, "be 1 or more").map(|()| value)
    }

    pub(crate) fn text(&self) -> Result<&'a str> {
        self.read("text that is not blank and has no NUL", |json| match json {
            Json::Text(text) if !text.trim().is_empty() && !text.contains('\0') => Some(&**text),
            _ => None,
        })
    }

    pub(crate) fn constant(&self, expected: &str) -> Result<()> {
        self.read(&quoted(expected), |_| self.says(expected).then_some(()))
    }

    /// A digest, or a word of a closed vocabulary.
    pub(crate) fn parse<T: FromStr<Err = Error>>(&self) -> Result<T> {
        self.text()?.parse().map_err(|cause| Error::Invalid(format!("{self}: {cause}")))
    }

    pub(crate) fn time(&self) -> Result<Timestamp> {
        let text = self.text()?;
        self.read("an ISO 8601 time with Z or an offset", |_| parse_time(text))
    }

    /// An absolute path, with a leading `~` expanded.
    pub(crate) fn abs(&self) -> Result<PathBuf> {
        let path = Path::new(self.text()?);
        let path = match (path.strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => path.to_owned(),
        };
        self.read("an absolute path", |_| path.is_absolute().then_some(path))
    }

    /// A path that cannot leave the directory it is joined to.
    pub(crate) fn rel(&self) -> Result<&'a str> {
        let path = self.text()?;
        let plain = !path.contains('\\')
            && path.split('/').all(|segment| !matches!(segment, "" | "." | ".."))
            // On Windows, `C:x` is relative but has a drive.
            && matches!(Path::new(path).components().next(), Some(Component::Normal(_)));
        let kind = "a relative path with no backslash and no empty, `.` or `..` segment";
        self.read(kind, |_| plain.then_some(path))
    }
}

impl fmt::Display for Field<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place {
            Place::Top => f.write_str("the document"),
            Place::Key(Field { place: Place::Top, .. }, key) => f.write_str(key),
            Place::Key(parent, key) => write!(f, "{parent}.{key}"),
            Place::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}

/// This second, as the format writes a time.
pub(crate) fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

/// The format takes week dates, and neither the leap seconds nor the `[zone]` that jiff takes.
fn parse_time(text: &str) -> Option<Timestamp> {
    let (date, time) = text.split_once(['T', 't', ' '])?;
    if time.contains('[') || time.replace(':', "").get(4..6) == Some("60") {
        return None;
    }
    match date.parse::<ISOWeekDate>() {
        Ok(week_date) => format!("{}T{time}", week_date.date()).parse().ok(),
        Err(_) => text.parse().ok(),
    }
}
