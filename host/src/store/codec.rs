//! The bytes of a block's events, as `docs/record.md` lays them out.
//!
//! An event is sixteen numbers. Only those that differ from the block's last event of the same
//! sort are written, so most events take five to ten bytes.

use std::rc::Rc;

use crc::{CRC_16_XMODEM, Crc, Table};
use foldhash::HashMap;
use workticket::{Cause, Check, Code, Event, EventKind, Observed, Origin, Sink};

use super::StoredEvent;

type Fields = [u64; 16];

/// The fields that hold a text's number, in the order of [`Texts`].
const TEXT_FIELDS: [usize; 6] = [4, 9, 10, 11, 12, 13];

static CRC: Crc<u16, Table<1>> = Crc::<u16, Table<1>>::new(&CRC_16_XMODEM);

/// An event's texts, empty where it has none.
#[derive(Clone, Copy, Default)]
pub(super) struct Texts<'a> {
    pub(super) principal: &'a str,
    pub(super) kind: &'a str,
    pub(super) account: &'a str,
    pub(super) name: &'a str,
    pub(super) work_item: &'a str,
    pub(super) detail: &'a str,
}

/// Starting from the event's number makes it fail for an event that has only been moved.
#[inline]
fn checksum(seq: u64, bytes: &[u8]) -> [u8; 2] {
    let mut digest = CRC.digest_with_initial(seq as u16);
    digest.update(bytes);
    digest.finalize().to_le_bytes()
}

#[inline]
fn last_of_sort(previous: &mut Vec<Fields>, sort: u8) -> &mut Fields {
    if previous.len() <= sort.into() {
        previous.resize(usize::from(sort) + 1, Fields::default());
    }
    &mut previous[usize::from(sort)]
}

#[derive(Default)]
pub(super) struct Encoder {
    pub(super) bytes: Vec<u8>,
    previous: Vec<Fields>,
    texts: Vec<Rc<str>>,
    numbers: HashMap<Rc<str>, u64>,
}

impl Encoder {
    #[inline]
    pub(super) fn push(&mut self, seq: u64, event: &Event, texts: &Texts) {
        let Self { bytes, previous, texts: table, numbers } = self;
        let (start, known) = (bytes.len(), table.len());
        let previous = last_of_sort(previous, event.what as u8);
        let mut fields = numbers_of(event);
        let Texts { principal, kind, account, name, work_item, detail } = *texts;
        for (field, text) in
            TEXT_FIELDS.into_iter().zip([principal, kind, account, name, work_item, detail])
        {
            if text.is_empty() {
                continue;
            }
            let last = previous[field];
            fields[field] = if last != 0 && *table[last as usize - 1] == *text {
                last
            } else {
                intern(table, numbers, text)
            };
        }

        let mut changed = (0..fields.len())
            .fold(0, |mask, field| mask | u64::from(fields[field] != previous[field]) << field);
        bytes.push(event.what as u8);
        put_varint(bytes, changed);
        while changed != 0 {
            let field = changed.trailing_zeros() as usize;
            let step = fields[field].wrapping_sub(previous[field]) as i64;
            put_varint(bytes, ((step << 1) ^ (step >> 63)) as u64);
            previous[field] = fields[field];
            changed &= changed - 1;
        }
        for text in &table[known..] {
            put_varint(bytes, text.len() as u64);
            bytes.extend_from_slice(text.as_bytes());
        }
        let checksum = checksum(seq, &bytes[start..]);
        bytes.extend_from_slice(&checksum);
    }
}

fn intern(table: &mut Vec<Rc<str>>, numbers: &mut HashMap<Rc<str>, u64>, text: &str) -> u64 {
    numbers.get(text).copied().unwrap_or_else(|| {
        let text = Rc::from(text);
        table.push(Rc::clone(&text));
        numbers.insert(text, table.len() as u64);
        table.len() as u64
    })
}

#[inline]
fn numbers_of(event: &Event) -> Fields {
    let words = u64::from_le_bytes([
        event.code.map_or(0, |word| word as u8),
        event.check.map_or(0, |word| word as u8),
        event.sink.map_or(0, |word| word as u8),
        event.cause.map_or(0, |word| word as u8),
        event.origin.map_or(0, |word| word as u8),
        event.observed.map_or(0, |word| word as u8),
        event.shadowed.into(),
        0,
    ]);
    let Event { ticket, related, at, amounts: [a, b, c, d], .. } = *event;
    let (latency, count) = (event.latency.into(), event.count.into());
    [ticket, related, at, latency, 0, a, b, c, d, 0, 0, 0, 0, 0, count, words]
}

#[inline]
fn put_varint(bytes: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

/// Reads bytes that anyone may have changed.
pub(super) struct Decoder<'a> {
    rest: &'a [u8],
    units: &'a [String],
    previous: Vec<Fields>,
    texts: Vec<&'a str>,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(bytes: &'a [u8], units: &'a [String]) -> Self {
        Self { rest: bytes, units, previous: Vec::new(), texts: Vec::new() }
    }

    pub(super) fn is_done(&self) -> bool {
        self.rest.is_empty()
    }

    /// `None` unless the next bytes are an event that was written as number `seq`.
    #[inline]
    pub(super) fn next(&mut self, seq: u64) -> Option<StoredEvent<'a>> {
        let start = self.rest;
        let sort = *self.rest.split_off_first()?;
        let mut changed = u16::try_from(take_varint(&mut self.rest)?).ok()?;
        let fields = last_of_sort(&mut self.previous, sort);
        while changed != 0 {
            let (field, step) = (changed.trailing_zeros() as usize, take_varint(&mut self.rest)?);
            fields[field] = fields[field].wrapping_add((step >> 1) ^ (step & 1).wrapping_neg());
            changed &= changed - 1;
        }
        let mut texts = [None; TEXT_FIELDS.len()];
        for (text, field) in texts.iter_mut().zip(TEXT_FIELDS) {
            let Some(place) = usize::try_from(fields[field]).ok()?.checked_sub(1) else { continue };
            if place == self.texts.len() {
                let length = usize::try_from(take_varint(&mut self.rest)?).ok()?;
                self.texts.push(str::from_utf8(self.rest.split_off(..length)?).ok()?);
            }
            *text = Some(*self.texts.get(place)?);
        }
        let expected = checksum(seq, &start[..start.len() - self.rest.len()]);
        self.rest = self.rest.strip_prefix(&expected)?;

        let [ticket, related, at, latency, _, a, b, c, d, .., count, words] = *fields;
        let [principal, kind, account, name, work_item, detail] = texts;
        let [code, check, sink, cause, origin, observed, shadowed, _] = words.to_le_bytes();
        Some(StoredEvent {
            seq,
            at,
            event: EventKind::from_number(sort.into())?,
            ticket,
            related,
            principal,
            kind,
            account,
            amounts: [a, b, c, d],
            units: self.units,
            code: Code::from_number(code.into()),
            check: Check::from_number(check.into()),
            sink: Sink::from_number(sink.into()),
            cause: Cause::from_number(cause.into()),
            origin: Origin::from_number(origin.into()),
            observed: Observed::from_number(observed.into()),
            shadowed: shadowed != 0,
            count: count.try_into().ok()?,
            latency_ns: latency.try_into().ok()?,
            name,
            work_item,
            detail,
        })
    }
}

#[inline]
fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
