//! The format's canonical JSON, which every self-describing hash covers: sorted keys, no
//! whitespace, and floats as Python prints them.

use std::io;

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

const INFALLIBLE: &str = "this crate's types have text keys, and a Vec takes every write";

pub(crate) fn to_value(value: &impl Serialize) -> serde_json::Value {
    serde_json::to_value(value).expect(INFALLIBLE)
}

pub(crate) fn canon(value: &impl Serialize) -> Vec<u8> {
    let mut value = to_value(value);
    value.sort_all_objects();
    canon_of_sorted(&value)
}

/// [`canon`] with no intermediate tree, for a value that serializes its keys in order.
pub(crate) fn canon_of_sorted(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    value.serialize(&mut Serializer::with_formatter(&mut bytes, PythonFloats)).expect(INFALLIBLE);
    bytes
}

struct PythonFloats;

impl Formatter for PythonFloats {
    fn write_f64<W: ?Sized + io::Write>(&mut self, out: &mut W, value: f64) -> io::Result<()> {
        out.write_all(python_repr(value).as_bytes())
    }
}

/// `Debug` has Python's number of digits, and switches to an exponent where Python does. But it
/// leaves the exponent unpadded, and rounds a tie in the last digit up rather than to even.
fn python_repr(value: f64) -> String {
    let shortest = format!("{value:?}");
    let fraction = shortest.split_once('.').map_or("", |(_, fraction)| fraction);
    let places = fraction.bytes().take_while(u8::is_ascii_digit).count();
    let even = match shortest.contains('e') {
        true => format!("{value:.places$e}"),
        false => format!("{value:.places$}"),
    };
    let text = if even.parse() == Ok(value) { even } else { shortest };
    match text.split_once('e') {
        None => text,
        Some((digits, exponent)) => match exponent.strip_prefix('-') {
            Some(exponent) => format!("{digits}e-{exponent:0>2}"),
            None => format!("{digits}e+{exponent:0>2}"),
        },
    }
}
