//! Hearing of ends, answers, room and spend.

use std::sync::mpsc::{Receiver, channel};

use crate::*;

/// The callback calls the gate, which would hang under its lock.
fn ending(ticket: &Ticket) -> Receiver<Code> {
    let (gate, (ended, ending)) = (ticket.gate().clone(), channel());
    ticket.on_end(move |code| gate.status().map(|_| ended.send(code).unwrap()).unwrap()).unwrap();
    ending
}

#[test]
fn on_end_runs_once_with_the_code_and_at_once_if_it_is_late() {
    let gate = gate();
    let root = gate.admit(&TURN).unwrap();
    let [closed, stopped] = [(); 2].map(|()| root.delegate(&Request::new("wes", "turn")).unwrap());
    let early = [ending(&closed), ending(&stopped)];
    closed.close().unwrap();
    gate.stop(Some("kim"), "").unwrap();
    for endings in [early, [ending(&closed), ending(&stopped)]] {
        assert_eq!(endings.map(Vec::from_iter), [[Code::TicketExpired], [Code::TicketRevoked]]);
    }
}

#[test]
fn an_expiry_wakes_a_waiter_with_no_further_call() {
    let gate = gate();
    let ticket = gate.admit(&Request { ttl: Some(Duration::from_millis(30)), ..TURN }).unwrap();
    assert_eq!(ending(&ticket).recv_timeout(PATIENCE), Ok(Code::TicketExpired));
}

#[test]
fn a_callback_that_hangs_or_panics_holds_up_neither_the_stop_nor_the_others() {
    let (gate, (release, hang)) = (gate(), channel::<()>());
    let ticket = gate.admit(&TURN).unwrap();
    ticket.on_end(move |_| _ = hang.recv()).unwrap();
    ticket.on_end(|_| panic!("a bug in a callback")).unwrap();
    let last = ending(&ticket);
    assert_eq!(gate.stop(Some("kim"), "").unwrap().revoked, 1);
    assert_eq!(last.recv_timeout(PATIENCE), Ok(Code::TicketRevoked));
    drop(release);
}

#[test]
fn waiters_hear_of_an_answer_and_of_room() {
    let (gate, (tell, heard)) = (gate(), channel());
    let ticket = gate.admit(&RUN).unwrap();
    let hold = ticket.hold(Sink::Model, None, &[("tokens", 1000)]).unwrap();
    let approval = escalate(&gate, &BUILD).id();
    let tell_too = tell.clone();
    gate.on_answer(approval, move || tell.send("answer").unwrap()).unwrap();
    gate.on_room(move || tell_too.send("room").unwrap()).unwrap();
    assert!(heard.try_recv().is_err());
    hold.release().unwrap();
    assert_eq!(heard.recv_timeout(PATIENCE), Ok("room"));
    gate.answer(approval, Answer::Reject).unwrap();
    assert_eq!(heard.recv_timeout(PATIENCE), Ok("answer"));
}

#[test]
fn a_mark_on_a_limit_is_reported_by_the_charge_that_reaches_it() {
    let (gate, (tell, heard)) = (gate(), channel());
    gate.on_near_limit(0.8, move |near| tell.send((near.ticket, near.spent)).unwrap()).unwrap();
    let ticket = gate.admit(&RUN).unwrap();
    for tokens in [799, 1, 100] {
        drop(ticket.hold(Sink::Model, None, &[("tokens", tokens)]).unwrap());
    }
    assert_eq!(Vec::from_iter(heard.try_iter()), [(Some(ticket.id()), 800)]);
}
