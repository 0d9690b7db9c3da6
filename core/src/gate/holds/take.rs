//! Taking a hold, or refusing one.

use super::{Hold, HoldError, Row, State};
use crate::amount::{Amounts, Room};
use crate::clock::Now;
use crate::collections::Id;
use crate::collections::list::Links;
use crate::error::Error;
use crate::gate::budgets::{Drawn, Payer};
use crate::gate::{Effect, Gate};
use crate::limits::UNITS;
use crate::mode::Mode;
use crate::record::{Event, Texts};
use crate::storage::Storage;
use crate::tickets::Ticket;
use crate::vocabulary::{Code, EventKind, Sink};

type Named = [Option<u64>; UNITS];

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
    pub(super) fn excuse_amounts(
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
}
