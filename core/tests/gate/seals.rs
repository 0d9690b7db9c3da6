//! Tickets as text, under a key that the caller keeps.

use crate::ship::*;

fn key() -> SealKey {
    SealKey::new(&[1; 32])
}

impl Ship {
    fn seal(&mut self, ticket: Ticket) -> Vec<u8> {
        self.gate.seal(&key(), ticket, "notes", self.now).unwrap().as_str().into()
    }

    fn unseal(&mut self, seal: &[u8]) -> Result<Ticket, SealError> {
        self.gate.unseal(&key(), seal, "notes", self.now).map(|admission| admission.ticket)
    }
}

const UNKNOWN: Result<Ticket, SealError> = Err(SealError::Refused(Code::TicketUnknown));

#[test]
fn a_seal_gives_back_its_ticket_until_that_ends() {
    let mut ship = ship();
    let tickets = ["kim", "wes", "una"].map(|name| ship.admit(turn(name)));
    let seals = tickets.map(|ticket| ship.seal(ticket));
    assert_eq!(seals.each_ref().map(|seal| ship.unseal(seal)), tickets.map(Ok));

    ship.stop("kim");
    ship.lift("kim");
    ship.close(tickets[1]);
    ship.wait(601);
    let codes = [Code::TicketRevoked, Code::TicketExpired, Code::TicketExpired];
    assert_eq!(seals.map(|seal| ship.unseal(&seal).unwrap_err()), codes.map(SealError::Refused));
    let again = tickets.map(|ticket| ship.gate.seal(&key(), ticket, "notes", ship.now));
    assert_eq!(again.map(Result::unwrap_err), codes.map(SealError::Refused));
}

#[test]
fn a_seal_never_reaches_the_next_owner_of_its_slot() {
    let mut ship = Ship::new(TERMS.policy(), 1, &config());
    let first = ship.admit(turn("kim"));
    let seal = ship.seal(first);
    ship.close(first);
    ship.admit(turn("kim"));
    assert_eq!(ship.unseal(&seal), Err(SealError::Refused(Code::TicketExpired)));
}

#[test]
fn every_change_of_one_byte_or_of_the_length_is_unknown() {
    let mut ship = ship();
    let ticket = ship.admit(turn("kim"));
    let seal = ship.seal(ticket);
    assert_eq!(seal.len(), Seal::LEN);
    for place in 0..seal.len() {
        assert_eq!(ship.unseal(&seal[..place]), UNKNOWN);
        for byte in (0..=u8::MAX).filter(|byte| *byte != seal[place]) {
            let mut altered = seal.clone();
            altered[place] = byte;
            assert_eq!(ship.unseal(&altered), UNKNOWN);
        }
    }
    for extra in ["=", "\n", "AAAA"] {
        assert_eq!(ship.unseal(&[&seal, extra.as_bytes()].concat()), UNKNOWN);
    }
}

#[test]
fn a_seal_is_for_one_key_one_audience_and_one_gate() {
    let (mut ship, mut twin) = (ship(), Ship::new(TERMS.policy(), 64, &Config::new([8; 32])));
    let ticket = ship.admit(turn("kim"));
    twin.admit(turn("kim"));
    let seal = ship.seal(ticket);
    assert_eq!(twin.unseal(&seal), UNKNOWN);
    for (key, audience) in [(SealKey::new(&[2; 32]), "notes"), (key(), "note"), (key(), "Notes")] {
        let unsealed = ship.gate.unseal(&key, &seal, audience, ship.now);
        assert_eq!(unsealed.map(|admission| admission.ticket), UNKNOWN);
    }
    assert!(matches!(ship.gate.seal(&key(), ticket, "", ship.now), Err(SealError::Invalid(_))));
}

#[test]
fn a_refusal_is_recorded_under_the_audience_and_nothing_shows_the_seal() {
    let mut ship = ship();
    let ticket = ship.admit(turn("kim"));
    let seal = ship.gate.seal(&key(), ticket, "notes", ship.now).unwrap();
    assert_eq!(format!("{seal:?}"), "Seal { .. }");
    ship.stop("kim");
    ship.events();
    ship.unseal(seal.as_str().as_bytes()).unwrap_err();
    let recorded = ship.texts().into_iter().map(|(event, texts)| (event.code, texts.concat()));
    assert_eq!(Vec::from_iter(recorded), [(Some(Code::TicketRevoked), "notes".to_owned())]);
}
