//! Restrictions that a host publishes on a task.

use crate::ship::*;

const TASK: Request = Request { work_item: Some("task"), ..Request::new("wes", "turn") };

#[test]
fn a_withheld_class_leaves_live_tickets_for_good() {
    let mut ship = ship();
    let (parent, unrelated) = (ship.admit(TASK), ship.admit(turn("wes")));
    let child = ship.admit(Request { work_item: Some("subtask"), ..under(parent, TASK) });
    ship.gate
        .restrict("task", &Restriction { withhold: &["web"], ..Default::default() }, ship.now)
        .unwrap();
    assert_eq!(ship.denied(Request { scope: Some(&["web"]), ..TASK }), Code::ScopeNotGranted);
    ship.gate.restrict("task", &Restriction::default(), ship.now).unwrap();
    let fresh = ship.admit(TASK);
    assert_eq!(
        [parent, child, unrelated, fresh].map(|ticket| ship.passes(ticket, WEB)),
        [false, false, true, true]
    );
}

#[test]
fn a_block_keeps_out_new_work_and_renewals_and_lets_running_work_finish() {
    let mut ship = ship();
    let running = ship.admit(TASK);
    ship.gate
        .restrict(
            "task",
            &Restriction { only_kinds: Some(&["run"]), ..Default::default() },
            ship.now,
        )
        .unwrap();
    ship.reload(TERMS);
    for request in [
        TASK,
        under(running, turn("kim")),
        Request { work_item: Some("other"), ..under(running, TASK) },
    ] {
        assert_eq!(ship.denial(request), (Check::Scope, Code::WorkItemBlocked));
    }
    assert_eq!(ship.gate.renew(running, ship.now).unwrap_err().code, Code::WorkItemBlocked);
    assert!(ship.passes(running, MODEL));
    ship.admit(Request { kind: "run", ..TASK });
}

#[test]
fn a_block_reaches_past_descendants_that_name_other_items() {
    let mut ship = ship();
    let mut ticket = ship.admit(TASK);
    for item in ["subtask", "step"] {
        ticket = ship.admit(Request { work_item: Some(item), ..under(ticket, TASK) });
    }
    let nothing = Restriction { only_kinds: Some(&[]), ..Default::default() };
    ship.gate.restrict("task", &nothing, ship.now).unwrap();
    assert_eq!(ship.denied(under(ticket, turn("wes"))), Code::WorkItemBlocked);
    assert_eq!(ship.gate.renew(ticket, ship.now).unwrap_err().code, Code::WorkItemBlocked);
    ship.admit(Request { work_item: Some("step"), ..TASK });
}

#[test]
fn a_reload_cannot_drop_a_withheld_class() {
    let mut ship = ship();
    let mut wider = TERMS.builder();
    wider.class("extra", false).unwrap();
    ship.gate.reload(wider.finish().unwrap(), ship.now).unwrap();
    let restriction = Restriction { withhold: &["extra", "web"], ..Default::default() };
    ship.gate.restrict("task", &restriction, ship.now).unwrap();
    assert!(matches!(ship.gate.reload(TERMS.policy(), ship.now), Err(Error::Rule(_))));

    ship.gate
        .restrict("task", &Restriction { withhold: &["web"], ..restriction }, ship.now)
        .unwrap();
    ship.reload(Terms { classes: &["web", "shell", "read", "think"], ..TERMS });
    let ticket = ship.admit(TASK);
    assert!(!ship.passes(ticket, WEB) && ship.passes(ticket, MODEL));
}

#[test]
fn a_restriction_finds_each_ticket_on_its_item_as_they_come_and_go() {
    let mut ship = ship();
    let other = Request { work_item: Some("other"), ..TASK };
    let [first, closed, last] = [(); 3].map(|()| ship.admit(TASK));
    let heir = ship.admit(under(first, turn("wes")));
    let namesake = ship.admit(under(first, TASK));
    ship.close(namesake);
    ship.close(closed);
    let (unrelated, stranger) = (ship.admit(other), ship.admit(other));
    let guest = ship.admit(under(stranger, TASK));
    let no_web = Restriction { withhold: &["web"], ..Default::default() };
    ship.gate.restrict("task", &no_web, ship.now).unwrap();
    assert_eq!([first, last, heir, guest].map(|ticket| ship.passes(ticket, WEB)), [false; 4]);
    assert!(ship.passes(unrelated, WEB) && ship.passes(stranger, WEB));
}
