//! The real checker against the real writer, in every interleaving and with every stale read that
//! the memory model allows. `make loom` runs it.

#![cfg(loom)]

use std::time::Duration;

use loom::thread;
use workticket::*;
use workticket_model::Roomy;

const START: Now = Now { monotonic: 0, utc: 0 };
const MINUTE: u64 = 60_000_000_000;
const STACK: usize = 1 << 16;

type Check = Box<dyn Fn() -> bool + Send>;

/// The classes `think` and `web`, in the given order.
fn policy(classes: [&str; 2]) -> Policy<Roomy> {
    let mut policy = PolicyBuilder::new();
    policy.rank("ensign").unwrap();
    for class in classes {
        policy.class(class, false).unwrap();
        policy
            .pattern(class, if class == "think" { Sink::Model } else { Sink::Egress }, "*")
            .unwrap();
        policy.grant("ensign", class).unwrap();
    }
    policy
        .kind("turn", &KindSpec { max_life: Some(Duration::from_hours(1)), ..Default::default() })
        .unwrap();
    policy.finish().unwrap()
}

fn admit(gate: &mut Gate<Roomy>, parent: Option<Ticket>, class: &str, now: Now) -> Ticket {
    match gate
        .decide(&Request { parent, scope: Some(&[class]), ..Request::new("kim", "turn") }, now)
    {
        Ok(Outcome::Admitted(admission)) => admission.ticket,
        other => panic!("{other:?}"),
    }
}

fn check(gate: &Gate<Roomy>, ticket: Ticket, sink: Sink, monotonic: u64) -> Check {
    let (checker, access) = (gate.checker(), gate.access(sink, None));
    Box::new(move || checker.passes(ticket, &access, monotonic))
}

fn spawn(work: impl FnOnce() + Send + 'static) -> thread::JoinHandle<()> {
    thread::Builder::new().stack_size(STACK).spawn(work).unwrap()
}

/// Runs `scenario` on a gate with this many slots, and a ticket to `think` that lasts ten minutes.
fn explore(
    slots: usize,
    scenario: impl Fn(&mut Gate<Roomy>, Ticket) + Copy + Send + Sync + 'static,
) {
    loom::model(move || {
        let writer = spawn(move || {
            let config = Config { ring: 4, max_holds: 1, max_approvals: 1, ..Config::new([7; 32]) };
            let policy = policy(["think", "web"]);
            let mut gate =
                Gate::new(policy, Roomy::slots(slots), Default::default(), &config, START).unwrap();
            gate.enroll("kim", &Enrollment { rank: Some("ensign"), ..Default::default() }, START)
                .unwrap();
            let ticket = admit(&mut gate, None, "think", START);
            scenario(&mut gate, ticket);
        });
        writer.join().unwrap();
    });
}

fn always(expected: bool, check: Check, write: impl FnOnce()) {
    let reader = spawn(move || assert_eq!(check(), expected));
    write();
    reader.join().unwrap();
}

/// The reader learns that the call has returned through a relaxed flag, so that only the gate's
/// own fence orders the revocation before it.
fn never_after(check: Check, write: impl FnOnce()) {
    use loom::sync::atomic::{AtomicBool, Ordering, fence};
    assert!(check());
    let returned = std::sync::Arc::new(AtomicBool::new(false));
    let heard = returned.clone();
    let reader = spawn(move || {
        let has_returned = heard.load(Ordering::Relaxed);
        fence(Ordering::Acquire);
        assert!(!(check() && has_returned));
    });
    write();
    returned.store(true, Ordering::Relaxed);
    reader.join().unwrap();
}

#[test]
fn no_descendant_passes_once_a_revocation_has_returned() {
    explore(2, |gate, root| {
        let child = admit(gate, Some(root), "think", START);
        never_after(check(gate, child, Sink::Model, 0), || {
            assert_eq!(gate.revoke(root, START), Ok(2))
        });
    });
}

#[test]
fn no_ticket_passes_once_a_stop_has_returned() {
    explore(1, |gate, ticket| {
        never_after(check(gate, ticket, Sink::Model, 0), || {
            assert!(gate.stop("kim", "", START).known)
        });
    });
    explore(1, |gate, ticket| {
        never_after(check(gate, ticket, Sink::Model, 0), || {
            assert!(gate.stop_vessel("", START).known)
        });
    });
}

#[test]
fn a_renewal_never_interrupts_a_ticket_or_overshoots() {
    for (minute, passes) in [(9, true), (15, false)] {
        explore(1, move |gate, ticket| {
            let renew = |gate: &mut Gate<Roomy>| {
                gate.renew(ticket, START.after(Duration::from_mins(5))).unwrap()
            };
            always(passes, check(gate, ticket, Sink::Model, minute * MINUTE), || renew(gate));
        });
    }
}

#[test]
fn a_reload_that_swaps_two_classes_never_opens_the_other() {
    explore(1, |gate, ticket| {
        let outside = check(gate, ticket, Sink::Egress, 0);
        always(false, outside, || gate.reload(policy(["web", "think"]), START).unwrap());
    });
}

#[test]
fn an_old_ticket_never_passes_with_the_scope_of_its_slots_new_owner() {
    explore(1, |gate, old| {
        always(false, check(gate, old, Sink::Egress, 0), || {
            gate.close(old, START).unwrap();
            admit(gate, None, "web", START);
        });
    });
}

#[test]
fn an_old_ticket_never_passes_with_the_expiry_of_its_slots_new_owner() {
    explore(1, |gate, old| {
        always(false, check(gate, old, Sink::Model, 10 * MINUTE), || {
            admit(gate, None, "think", START.after(Duration::from_mins(10)));
        });
    });
}

#[test]
fn a_revoked_ticket_stays_refused_while_its_slot_is_reused() {
    explore(1, |gate, old| {
        gate.revoke(old, START).unwrap();
        always(false, check(gate, old, Sink::Model, 0), || _ = admit(gate, None, "think", START));
    });
}
