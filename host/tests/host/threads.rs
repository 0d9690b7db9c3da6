//! Races that users of similar systems report, on real threads.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use crate::*;

/// Runs `work` on that many threads, which all start together.
fn race<T: Send>(threads: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (start, work) = (&Barrier::new(threads), &work);
    thread::scope(|scope| {
        let spawn = |number| {
            scope.spawn(move || {
                start.wait();
                work(number)
            })
        };
        Vec::from_iter((0..threads).map(spawn))
            .into_iter()
            .map(|racer| racer.join().unwrap())
            .collect()
    })
}

#[test]
fn exactly_ten_of_fifty_calls_start_under_one_cap() {
    for children in [0, 8] {
        let root = gate().admit(&RUN).unwrap();
        let children: Vec<_> = (0..children).map(|_| root.delegate(&RUN).unwrap()).collect();
        let calls = race(50, |call| {
            children.get(call % 8).unwrap_or(&root).hold(Sink::Model, None, &[("tokens", 100)])
        });
        let refusals = calls.iter().filter_map(|call| call.as_ref().err()?.code());
        assert_eq!(Vec::from_iter(refusals), [Code::BudgetHeld; 40]);
        assert_eq!(tokens(root.gate()), (0, 1000));
    }
}

#[test]
fn of_two_settlements_one_is_charged_and_the_other_is_told() {
    let gate = gate();
    let ticket = gate.admit(&TURN).unwrap();
    for round in 1..=20 {
        let hold = ticket.hold(Sink::Model, None, &[("tokens", 100)]).unwrap();
        let results = race(2, |_| hold.settle(&[("tokens", 80)]));
        assert!(matches!(
            results[..],
            [Ok(()), Err(Error::HoldEnded)] | [Err(Error::HoldEnded), Ok(())]
        ));
        assert_eq!(tokens(&gate), (80 * round, 0));
    }
    assert_eq!(
        gate.events(0).unwrap().iter().filter(|event| event.event == EventKind::Settled).count(),
        20
    );
}

#[test]
fn racing_redemptions_give_one_ticket() {
    let gate = gate();
    gate.add_hook(|_| {
        thread::yield_now();
        HookVerdict::Passed
    })
    .unwrap();
    let escalation = escalate(&gate, &BUILD);
    gate.answer(escalation.id(), Answer::Approve).unwrap();
    let decisions = race(8, |_| escalation.redeem().unwrap());
    let is_used = |decision: &&Decision| {
        matches!(decision, Decision::Denied(Denial { code: Code::ApprovalUsed, .. }))
    };
    assert_eq!(
        (decisions.iter().filter(is_used).count(), gate.status().unwrap().tickets.len()),
        (7, 1)
    );
}

#[test]
fn racing_retries_are_charged_once() {
    let gate = gate();
    let request = Request { key: Some("k"), estimate: &[("tokens", 100)], ..TURN };
    let handles = race(8, |_| gate.admit(&request).unwrap());
    assert_eq!(tokens(&gate), (0, 100));
    drop(handles);
    assert_eq!(tokens(&gate), (0, 0));
}

#[test]
fn once_a_stop_returns_no_thread_passes_a_check_or_gets_a_child() {
    let gate = gate();
    let (work, unrelated) =
        (Request::new("wes", "turn"), gate.admit(&Request::new("wes", "run")).unwrap());
    for _ in 0..10 {
        let root = gate.admit(&TURN).unwrap();
        let child = root.delegate(&work).unwrap();
        let (grandchild, returned) = (child.delegate(&work).unwrap(), AtomicBool::new(false));
        race(3, |racer| {
            if racer == 0 {
                gate.stop(Some("kim"), "").unwrap();
                return returned.store(true, SeqCst);
            }
            let attempt = || match racer {
                1 => code(grandchild.check(Sink::Tool, Some("read_file"))),
                _ => code(grandchild.delegate(&work)),
            };
            while !returned.load(SeqCst) {
                assert!(matches!(attempt(), None | Some(Code::TicketRevoked)));
                thread::yield_now();
            }
            assert!((0..100).all(|_| attempt() == Some(Code::TicketRevoked)));
        });
        gate.lift(Some("kim")).unwrap();
        assert_eq!(grandchild.ended().unwrap(), Some(Code::TicketRevoked));
    }
    unrelated.check(Sink::Model, None).unwrap();
}

#[test]
fn reloads_that_renumber_classes_neither_refuse_nor_widen_running_work() {
    let (gate, done) = (gate(), AtomicBool::new(false));
    let ticket = gate.admit(&Request { scope: Some(&["think"]), ..TURN }).unwrap();
    let outside = gate.target(Sink::Tool, Some("read_file"));
    let shifted = POLICY.replace("[classes]", "[classes]\nadded = {}");
    race(2, |racer| {
        while racer == 0 && !done.load(SeqCst) {
            ticket.check(Sink::Model, None).unwrap();
            ticket.check_target(&outside).unwrap_err();
        }
        for text in [POLICY, &shifted].repeat(50 * racer) {
            gate.reload(Policy::parse(text).unwrap()).unwrap();
        }
        done.store(true, SeqCst);
    });
}

#[test]
fn hooks_that_call_the_gate_never_deadlock_with_a_stop() {
    let gate = gate();
    let inner = gate.clone();
    gate.add_hook(move |asked| {
        thread::sleep(Duration::from_millis(1));
        inner.explain(asked.request).map_or(HookVerdict::Failed, |_| HookVerdict::Passed)
    })
    .unwrap();
    let tickets = race(17, |racer| {
        if racer == 0 {
            gate.stop(Some("kim"), "").unwrap();
        }
        gate.admit(&TURN)
    });
    for ticket in tickets {
        let refused = code(ticket.and_then(|ticket| ticket.check(Sink::Model, None)));
        assert!(matches!(refused, Some(Code::AgentStopped | Code::TicketRevoked)));
    }
    gate.close().unwrap();
}
