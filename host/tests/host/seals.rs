//! The gate's key, and the handles that seals give.

use crate::*;

#[test]
fn an_unsealed_handle_neither_closes_its_ticket_nor_keeps_it_open() {
    let gate = gate();
    let ticket = gate.admit(&RUN).unwrap();
    let seal = ticket.seal("notes").unwrap();
    let unseal = || gate.unseal(seal.as_str(), "notes");
    drop(unseal().unwrap());
    unseal().unwrap().close().unwrap();

    let lent = unseal().unwrap();
    drop(lent.hold(Sink::Model, None, &[("tokens", 500)]).unwrap());
    assert_eq!((lent.id(), tokens(&gate)), (ticket.id(), (500, 0)));
    drop(ticket);
    assert_eq!(code(lent.check(Sink::Model, None)), Some(Code::TicketExpired));
    assert_eq!(code(unseal()), Some(Code::TicketExpired));
}

#[test]
fn a_revocation_is_remembered_after_the_slot_is_reused() {
    let gate = gate_with(Options { max_tickets: 1, ..Options::default() });
    let ticket = gate.admit(&TURN).unwrap();
    let seal = ticket.seal("notes").unwrap();
    let lent = gate.unseal(seal.as_str(), "notes").unwrap();
    gate.revoke(&lent).unwrap();
    drop(ticket);
    let _new_owner = gate.admit(&TURN).unwrap();
    assert_eq!(code(lent.check(Sink::Model, None)), Some(Code::TicketRevoked));
    assert_eq!(code(gate.unseal(seal.as_str(), "notes")), Some(Code::TicketRevoked));
}

#[test]
fn a_seal_is_unknown_to_another_gate_and_after_a_rotation() {
    let (gate, other) = (gate(), gate());
    let (ticket, _twin) = (gate.admit(&TURN).unwrap(), other.admit(&TURN).unwrap());
    let seal = ticket.seal("notes").unwrap();
    let lent = gate.unseal(seal.as_str(), "notes").unwrap();
    gate.rotate_seal_key().unwrap();
    for gate in [&gate, &other] {
        assert_eq!(code(gate.unseal(seal.as_str(), "notes")), Some(Code::TicketUnknown));
    }
    lent.check(Sink::Model, None).unwrap();
    assert_eq!(code(gate.unseal(ticket.seal("notes").unwrap().as_str(), "notes")), None);
}

#[test]
fn what_shadow_mode_unseals_in_place_of_a_ticket_passes_no_enforcing_sink() {
    let gate = gate_with(Options { mode: Mode::SHADOW, ..Options::default() });
    let stand_in = gate.unseal("forged", "notes").unwrap();
    stand_in.check(Sink::Model, None).unwrap();
    let resealed = stand_in.seal("notes").unwrap();
    gate.set_enforced(Mode::ENFORCE, true).unwrap();
    assert_eq!(code(stand_in.check(Sink::Model, None)), Some(Code::TicketUnknown));
    assert_eq!(code(gate.unseal(resealed.as_str(), "notes")), Some(Code::TicketUnknown));
}
