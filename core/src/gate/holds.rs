//! Holds: the only way to spend. One is taken just before a costly call, and settled after it.

use core::fmt;

use super::budgets::{Drawn, Payer};
use super::{Effect, Gate, KindId};
use crate::accounts::AccountId;
use crate::amount::{Amounts, Room};
use crate::clock::{Now, SECOND};
use crate::collections::Id;
use crate::collections::list::{self, Links};
use crate::error::Error;
use crate::identity::PrincipalId;
use crate::limits::UNITS;
use crate::mode::Mode;
use crate::observer::Observer;
use crate::record::{Event, Texts};
use crate::storage::{Storage, Table};
use crate::tickets::Ticket;
use crate::vocabulary::{Code, EventKind, Sink};

/// How long a hold may outlive its ticket before it is charged as held.
const GRACE: u64 = 3600 * SECOND;
/// Finding lapsed holds takes a scan, so it happens at most this often.
const SCAN_INTERVAL: u64 = 60 * SECOND;

type Named = [Option<u64>; UNITS];

/// Budget set aside for one call. [Settle](Gate::settle) or [release](Gate::release) it once.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
#[must_use]
pub struct Hold {
    place: u64,
    tag: u64,
}

impl Hold {
    /// What a shadowed sink hands out when the table or the record is full.
    const STAND_IN: Self = Self { place: u64::MAX, tag: u64::MAX };

    /// Its two words, for crossing into another language.
    pub const fn to_words(self) -> [u64; 2] {
        [self.place, self.tag]
    }

    /// The reverse of [`to_words`](Self::to_words). Any other words make a hold that has ended.
    pub const fn from_words([place, tag]: [u64; 2]) -> Self {
        Self { place, tag }
    }
}

impl fmt::Debug for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hold").field("place", &self.place).finish_non_exhaustive()
    }
}

/// Why there is no hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HoldError<'a> {
    /// The sink refused.
    Refused(Code),
    /// The call was the caller's bug.
    Invalid(Error<'a>),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Free,
    Open,
    /// Charged as held. It stays, until its room is needed, for a late settlement to add to.
    Lapsed,
}

#[derive(Clone, Copy, Default)]
struct Row {
    id: u64,
    tag: u64,
    ticket: u64,
    lapses: u64,
    held: Amounts,
    drawn: [Drawn; UNITS],
    /// Its ticket, and once that has ended, the nearest ancestor that has not.
    owner: Option<Id>,
    /// Among its owner's holds, or among the free rows.
    links: Links,
    principal: Option<PrincipalId>,
    kind: Option<KindId>,
    account: Option<AccountId>,
    sink: Option<Sink>,
    state: State,
}

pub(super) struct Holds<S: Storage> {
    rows: S::PerHold<Row>,
    free: Option<Id>,
    limit: usize,
    pub(super) open: usize,
    next_lapse: u64,
}

impl<S: Storage> Holds<S> {
    pub(super) fn new(limit: usize) -> Self {
        let limit = limit.min(<S::PerHold<Row>>::CEILING).min(u32::MAX as usize - 1);
        let rows = Table::with_room(limit.min(4 * super::INITIAL_ROOM));
        Self { rows, free: None, limit, open: 0, next_lapse: u64::MAX }
    }

    fn ids(&self) -> impl Iterator<Item = Id> + use<S> {
        (0..self.rows.len()).map(Id::at)
    }
}

impl<S: Storage> Gate<S> {
    /// Checks the ticket, then sets `amounts` aside against every ancestor's cap and the account.
    ///
    /// They must name each limited unit that closes the sink; a unit with `each` is added.
    #[inline]
    pub fn hold<'a>(
        &mut self,
        ticket: Option<Ticket>,
        effect: &Effect,
        amounts: &[(&'a str, u64)],
        now: Now,
    ) -> Result<Hold, HoldError<'a>> {
        self.advance(now);
        match self.vet_hold(ticket, effect, amounts) {
            Ok((owner, held)) => Ok(self.open_hold(owner, effect, held)),
            Err(error) => self.refuse_hold(ticket, effect, amounts, error),
        }
    }

    /// Charges the real amounts, even if they are larger. A unit left out is charged as held.
    #[inline]
    pub fn settle<'a>(
        &mut self,
        hold: Hold,
        amounts: &[(&'a str, u64)],
        now: Now,
    ) -> Result<(), Error<'a>> {
        self.advance(now);
        let Some(place) = self.find_hold(hold)? else { return Ok(()) };
        let named = match self.policy.amounts(amounts) {
            Ok(named) => named,
            Err(error) => {
                let effect = Effect::at(self.holds.rows[place].sink.unwrap_or(Sink::Model));
                self.excuse_amounts(None, &effect, amounts).ok_or(error)?
            }
        };
        let held = &self.holds.rows[place].held;
        let actual = core::array::from_fn(|unit| named[unit].unwrap_or(held[unit]));
        self.end_hold(place, actual, EventKind::Settled);
        Ok(())
    }

    /// Gives a hold back, because nothing was sent.
    pub fn release(&mut self, hold: Hold, now: Now) -> Result<(), Error<'static>> {
        self.advance(now);
        if let Some(place) = self.find_hold(hold)? {
            self.end_hold(place, Amounts::default(), EventKind::Released);
        }
        Ok(())
    }

    #[cfg_attr(feature = "speed", inline(always))]
    fn vet_hold<'a>(
        &self,
        ticket: Option<Ticket>,
        effect: &Effect,
        amounts: &[(&'a str, u64)],
    ) -> Result<(Option<Id>, Amounts), HoldError<'a>> {
        let named =
            self.with_each(effect.sink, self.policy.amounts(amounts).map_err(HoldError::Invalid)?);
        let owner = self.authorize(ticket, effect).map_err(HoldError::Refused)?;
        let mut room = Room::Enough;
        if let Some(id) = owner {
            for (unit, declared) in self.policy.units.iter().enumerate() {
                let closes = declared.closes & effect.sink.bit() != 0;
                match named[unit] {
                    // Holding zero must not get a call past a limit that has no room at all.
                    Some(amount) if amount > 0 || closes => {
                        room = room.max(self.room(id, unit, amount.max(1)))
                    }
                    None if closes && self.is_limited(id, unit) => {
                        return Err(HoldError::Invalid(Error::UnitLeftOut(unit)));
                    }
                    _ => {}
                }
            }
        }
        room.verdict().and_then(|()| self.has_room_for_hold(effect)).map_err(HoldError::Refused)?;
        Ok((owner, named.map(|amount| amount.unwrap_or(0))))
    }

    #[cfg_attr(feature = "speed", inline(always))]
    fn with_each(&self, sink: Sink, mut named: Named) -> Named {
        for (amount, unit) in named.iter_mut().zip(&self.policy.units) {
            if unit.closes & sink.bit() != 0 {
                *amount = (*amount).max(unit.each);
            }
        }
        named
    }

    fn is_limited(&self, id: Id, unit: usize) -> bool {
        self.tickets.tallies(id)[unit].cap.is_finite()
            || self.accounts.limits(self.tickets.rows[id].account, unit)
    }

    #[cfg_attr(feature = "speed", inline(always))]
    fn has_room_for_hold(&self, effect: &Effect) -> Result<(), Code> {
        if self.holds.open == self.holds.limit {
            return Err(Code::HoldTableFull);
        }
        let entries = Texts::name(effect.name.unwrap_or_default()).entries();
        if self.record.continues(entries) { Ok(()) } else { Err(Code::RecordBacklog) }
    }

    /// At a shadowed sink the call goes ahead, so its cost is still metered where that is possible.
    #[cold]
    fn refuse_hold<'a>(
        &mut self,
        ticket: Option<Ticket>,
        effect: &Effect,
        amounts: &[(&'a str, u64)],
        error: HoldError<'a>,
    ) -> Result<Hold, HoldError<'a>> {
        let named = match error {
            HoldError::Invalid(_) => self.excuse_amounts(ticket, effect, amounts).ok_or(error)?,
            HoldError::Refused(code) => {
                if code == Code::BudgetHeld {
                    let named = self.with_each(effect.sink, self.declared_amounts(amounts));
                    self.note_short_hold(ticket, &named.map(|amount| amount.unwrap_or(0)));
                }
                self.refuse(ticket, effect, code).map_err(|_| error)?;
                self.declared_amounts(amounts)
            }
        };
        if self.has_room_for_hold(effect).is_err() {
            return Ok(Hold::STAND_IN);
        }
        let held = self.with_each(effect.sink, named).map(|amount| amount.unwrap_or(0));
        Ok(self.open_hold(ticket.and_then(|ticket| self.tickets.find(ticket)), effect, held))
    }

    /// At a shadowed sink, counts a malformed call and returns what can be made of it.
    #[cold]
    fn excuse_amounts(
        &mut self,
        ticket: Option<Ticket>,
        effect: &Effect,
        amounts: &[(&str, u64)],
    ) -> Option<Named> {
        if self.mode.enforces(Mode::sink(effect.sink)) {
            return None;
        }
        self.refuse(ticket, effect, Code::RequestInvalid).ok()?;
        Some(self.declared_amounts(amounts))
    }

    fn declared_amounts(&self, amounts: &[(&str, u64)]) -> Named {
        let declared = amounts.iter().filter(|(name, _)| self.policy.unit(name).is_ok());
        self.policy.amounts(declared).unwrap_or_default()
    }

    /// `ticket` may have ended only if the sink is shadowed.
    #[inline]
    fn open_hold(&mut self, ticket: Option<Id>, effect: &Effect, held: Amounts) -> Hold {
        let Some(place) = self.hold_vacancy() else { return Hold::STAND_IN };
        let id = self.next_id();
        let event = Event {
            related: id,
            amounts: held,
            ..self.effect_event(ticket, effect, EventKind::Held)
        };
        let owner = ticket.filter(|&id| self.tickets.rows[id].ended.is_none());
        let mut drawn = [Drawn::default(); UNITS];
        for unit in (0..self.policy.units.len()).filter(|&unit| held[unit] > 0) {
            drawn[unit] =
                self.set_aside(Payer { ticket: owner, account: event.account }, unit, held[unit]);
        }
        let tag = self.secret.tag(id);
        self.holds.rows[place] = Row {
            id,
            tag,
            ticket: event.ticket,
            lapses: u64::MAX,
            held,
            drawn,
            owner: None,
            links: Links::NONE,
            principal: event.principal,
            kind: event.kind,
            account: event.account,
            sink: event.sink,
            state: State::Open,
        };
        self.holds.open += 1;
        self.give_hold(place, owner);
        if owner.is_none() {
            self.start_grace(place);
        }
        self.record.open(event, &Texts::name(effect.name.unwrap_or_default()));
        Hold { place: place.index() as u64, tag }
    }

    #[cfg_attr(feature = "speed", inline(always))]
    fn hold_vacancy(&mut self) -> Option<Id> {
        if self.holds.free.is_none() {
            self.make_hold_vacancy();
        }
        let place = self.holds.free?;
        self.holds.free = self.holds.rows[place].links.next;
        Some(place)
    }

    #[cold]
    fn make_hold_vacancy(&mut self) {
        let place = Id::at(self.holds.rows.len());
        if place.index() < self.holds.limit && self.holds.rows.try_push(Row::default()).is_ok() {
            self.holds.free = Some(place);
            return;
        }
        for place in self.holds.ids() {
            if self.holds.rows[place].state == State::Lapsed {
                self.free_hold(place);
            }
        }
    }

    /// `None` for a stand-in.
    #[cfg_attr(feature = "speed", inline(always))]
    fn find_hold(&self, hold: Hold) -> Result<Option<Id>, Error<'static>> {
        let place = usize::try_from(hold.place).unwrap_or(usize::MAX);
        match self.holds.rows.get(place) {
            Some(row) if row.tag == hold.tag && row.state != State::Free => Ok(Some(Id::at(place))),
            _ if hold == Hold::STAND_IN => Ok(None),
            _ => Err(Error::HoldEnded),
        }
    }

    #[cfg_attr(feature = "speed", inline(always))]
    fn end_hold(&mut self, place: Id, actual: Amounts, what: EventKind) {
        if self.holds.rows[place].state == State::Open {
            self.charge_hold(place, actual, what);
        } else {
            self.charge_late(place, actual);
        }
        self.free_hold(place);
    }

    #[inline]
    fn charge_hold(&mut self, place: Id, actual: Amounts, what: EventKind) {
        let row = self.holds.rows[place];
        for unit in (0..self.policy.units.len()).filter(|&unit| row.held[unit] | actual[unit] != 0)
        {
            self.charge(
                Payer { ticket: row.owner, account: row.account },
                unit,
                row.held[unit],
                row.drawn[unit],
                actual[unit],
            );
        }
        self.holds.open -= 1;
        self.record.close(self.hold_event(&row, what, actual));
        self.observer.room_changed();
    }

    /// A lapsed hold is paid for, so only an excess is still owed.
    #[cold]
    fn charge_late(&mut self, place: Id, actual: Amounts) {
        let row = self.holds.rows[place];
        let excess: Amounts =
            core::array::from_fn(|unit| actual[unit].saturating_sub(row.held[unit]));
        for unit in (0..self.policy.units.len()).filter(|&unit| excess[unit] > 0) {
            self.charge(
                Payer { ticket: row.owner, account: row.account },
                unit,
                0,
                Drawn::default(),
                excess[unit],
            );
        }
        if excess != Amounts::default() {
            self.record.write(self.hold_event(&row, EventKind::Settled, excess), &Texts::default());
        }
    }

    #[cfg_attr(feature = "speed", inline(always))]
    fn hold_event(&self, row: &Row, what: EventKind, amounts: Amounts) -> Event {
        let Row { ticket, principal, kind, account, sink, .. } = *row;
        Event {
            ticket,
            related: row.id,
            amounts,
            principal,
            kind,
            account,
            sink,
            ..self.event(what)
        }
    }

    #[cfg_attr(feature = "speed", inline(always))]
    fn free_hold(&mut self, place: Id) {
        self.give_hold(place, None);
        self.holds.rows[place].state = State::Free;
        self.holds.rows[place].links.next = self.holds.free.replace(place);
    }

    #[cfg_attr(feature = "speed", inline(always))]
    fn give_hold(&mut self, place: Id, owner: Option<Id>) {
        if let Some(former) = core::mem::replace(&mut self.holds.rows[place].owner, owner) {
            let head = &mut self.tickets.rows[former].first_hold;
            *head = list::remove(&mut self.holds.rows, *head, place, |row| &mut row.links);
        }
        if let Some(owner) = owner {
            let head = &mut self.tickets.rows[owner].first_hold;
            *head = list::push(&mut self.holds.rows, *head, place, |row| &mut row.links);
        }
    }

    /// Passes the holds of an ending ticket to its parent, so that none charges its slot's next owner.
    #[cold]
    pub(super) fn bequeath_holds(&mut self, ticket: Id) {
        while let Some(place) = self.tickets.rows[ticket].first_hold {
            self.give_hold(place, self.tickets.rows[ticket].parent);
            self.start_grace(place);
        }
    }

    fn start_grace(&mut self, place: Id) {
        let lapses = self.now.monotonic.saturating_add(GRACE);
        let row = &mut self.holds.rows[place];
        row.lapses = row.lapses.min(lapses);
        self.holds.next_lapse = self.holds.next_lapse.min(lapses);
        self.due_at(lapses);
    }

    /// Returns when to look again.
    pub(super) fn lapse_holds(&mut self) -> u64 {
        if self.holds.next_lapse <= self.now.monotonic {
            let soonest = self.charge_holds_due(self.now.monotonic);
            self.holds.next_lapse = soonest.max(self.now.monotonic.saturating_add(SCAN_INTERVAL));
        }
        self.holds.next_lapse
    }

    /// Charges as held each open hold that lapses by `deadline`. Returns when the next one does.
    pub(super) fn charge_holds_due(&mut self, deadline: u64) -> u64 {
        let mut soonest = u64::MAX;
        for place in self.holds.ids() {
            match self.holds.rows[place] {
                Row { state: State::Open, lapses, held, .. } if lapses <= deadline => {
                    self.charge_hold(place, held, EventKind::Settled);
                    self.holds.rows[place].state = State::Lapsed;
                }
                Row { state: State::Open, lapses, .. } => soonest = soonest.min(lapses),
                _ => {}
            }
        }
        soonest
    }

    /// After [`Accounts::adopt`](crate::accounts::Accounts::adopt) has forgotten them.
    pub(super) fn hold_again(&mut self) {
        for row in self.holds.rows.iter().filter(|row| row.state == State::Open) {
            (0..UNITS).for_each(|unit| self.accounts.hold(row.account, unit, row.held[unit]));
        }
    }
}
