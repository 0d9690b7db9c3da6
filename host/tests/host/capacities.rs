//! The sizes that the docs promise.

use std::fmt::Write;

use crate::*;

#[test]
fn a_policy_holds_64_classes_64_kinds_and_4096_patterns() {
    let classes: Vec<_> = (0..64).map(|class| format!("c{class}")).collect();
    let mut text = format!("ranks = ['ensign']\nrank.ensign.grants = {classes:?}\n");
    for class in &classes {
        let shapes = |n| [format!("{class}_{n}"), format!("{class}_{n}_*")];
        let patterns: Vec<_> = (0..32).flat_map(shapes).collect();
        writeln!(text, "classes.{class}.tool = {patterns:?}\nkind.{class} = {{}}").unwrap();
    }
    let policy = Policy::parse(&text).unwrap();
    let gate = Gate::new(policy, Options::default()).unwrap();
    gate.enroll("kim", &rank("ensign")).unwrap();
    for (class, other) in classes.iter().zip(classes.iter().rev()) {
        let ticket =
            gate.admit(&Request { scope: Some(&[class]), ..Request::new("kim", class) }).unwrap();
        let opens = |name: String| ticket.check(Sink::Tool, Some(&name)).is_ok();
        assert!((0..32).all(|n| opens(format!("{class}_{n}")) && opens(format!("{class}_{n}_x"))));
        assert!(!opens(format!("{other}_0")) && !opens(format!("{class}_32")));
    }
    let error = Policy::parse(&(text + "classes.extra = {}")).err().unwrap();
    assert_eq!(error.message, "too many classes: the limit is 64");
}

#[test]
fn a_gate_holds_100_000_principals_and_1_000_000_live_tickets() {
    let gate = gate_with(Options { max_tickets: 1_000_000, ..Options::default() });
    let ids: Vec<_> = (0..100_000).map(|number| format!("agent-{number}")).collect();
    for id in &ids {
        gate.enroll(id, &Enrollment { aliases: Some(&["drone"]), ..rank("ensign") }).unwrap();
    }
    let admit = |id: &String| match gate.raw().decide(&Request::new(id, "turn")).unwrap() {
        Outcome::Admitted(admission) => admission.ticket,
        other => panic!("{other:?}"),
    };
    let tickets: Vec<_> = ids.iter().cycle().take(1_000_000).map(admit).collect();
    let passing = || {
        tickets
            .iter()
            .step_by(999)
            .filter(|&&ticket| gate.raw().passes(ticket, Sink::Model, None))
            .count()
    };
    assert_eq!(passing(), 1002);
    assert_eq!(code(gate.admit(&TURN)), Some(Code::TicketRegistryFull));
    assert_eq!(gate.stop(Some("agent-99999"), "").unwrap().revoked, 10);
    assert_eq!(gate.stop(Some("drone"), "").unwrap().revoked, 999_990);
    assert_eq!(passing(), 0);
}

#[test]
fn a_size_past_the_limits_is_refused_at_once() {
    for max_tickets in [0, usize::MAX] {
        let gate = Gate::new(Policy::embedded(), Options { max_tickets, ..Options::default() });
        assert!(
            gate.unwrap_err()
                .to_string()
                .starts_with("max_tickets and max_holds must be from 1 to")
        );
    }
}
