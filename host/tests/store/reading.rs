//! Scanning a store.

use std::ops::ControlFlow::Break;

use workticket_host::{Decision, Mode, Observed};

use crate::*;

/// Something of every field of an event.
fn exercise(gate: &Gate, clock: &TestClock) {
    let long = "é".repeat(3000);
    for round in 0..20 {
        let item = format!("item-{}", round % 3);
        let request = Request { work_item: Some(&item), ..Request::new("wesley", "turn") };
        let root = gate.admit(&Request { observed: Some(Observed::Refuse), ..request }).unwrap();
        let child = root.delegate(&Request::new("scout", "turn")).unwrap();
        let hold = child.hold(Sink::Model, Some("small"), &[("tokens", round)]).unwrap();
        clock.advance(Duration::from_millis(round));
        hold.settle(&[("tokens", 1)]).unwrap();
        _ = child.check(Sink::Spawn, Some("rm\0\n"));
        _ = gate.decide(&Request::new("nobody", "turn"));
        gate.note("topic", None, &long).unwrap();
        gate.set_enforced(Mode::ENFORCE, round % 2 == 0).unwrap();
        clock.advance(Duration::from_secs(2));
    }
    gate.top_up("crew", &[("tokens", u64::MAX)]).unwrap();
    gate.stop(Some("scout"), "done").unwrap();
}

#[test]
fn the_store_gives_back_what_a_gate_in_memory_records() {
    let site = Site::new();
    let stored = with_scout(site.open());
    exercise(&stored, &site.clock);
    let clock = TestClock::starting_at(NOON);
    let testing = Some(Testing { seed: 1, clock: clock.clone() });
    let options = Options { testing, ..Options::default() };
    let plain = with_scout(Gate::new(Policy::parse(POLICY).unwrap(), options).unwrap());
    exercise(&plain, &clock);

    let mut events = site.events(Filter::default());
    assert_eq!(stored.events(0).unwrap(), events);
    assert_eq!(events.remove(0).event, EventKind::Opened);
    events.iter_mut().for_each(|event| event.seq -= 1);
    assert_eq!(events, plain.events(0).unwrap());
}

#[test]
fn filters_agree_with_a_whole_scan() {
    let site = Site::new();
    exercise(&with_scout(site.open()), &site.clock);
    let all = site.events(Filter::default());
    let expect = |filter: Filter, shows: &dyn Fn(&NamedEvent) -> bool| {
        let expected: Vec<_> = all.iter().filter(|event| shows(event)).cloned().collect();
        assert!(!expected.is_empty() && expected.len() < all.len());
        assert_eq!(site.events(filter), expected);
    };
    expect(Filter { after: 50, ..Filter::default() }, &|event| event.seq > 50);
    let (since, until) = (Some(NOON + 5_000_000_000), Some(NOON + 9_000_000_000));
    expect(Filter { since, until, ..Filter::default() }, &|event| {
        (5.0..9.0).contains(&(event.at - NOON as f64 / 1e9))
    });
    expect(Filter { principal: Some("nobody".into()), ..Filter::default() }, &|event| {
        event.name.as_deref() == Some("nobody")
    });
    expect(Filter { codes: vec![Code::TicketOutOfScope], ..Filter::default() }, &|event| {
        event.code == Some(Code::TicketOutOfScope)
    });
}

#[test]
fn a_cursor_follows_a_tree_as_it_grows() {
    let site = Site::new();
    let gate = with_scout(site.open());
    let turn = Request::new("scout", "turn");
    let (_other, root) = (gate.admit(&turn).unwrap(), gate.admit(&turn).unwrap());
    let child = root.delegate(&turn).unwrap();
    let (reader, filter) = (site.reader(), Filter { tree: Some(root.id()), ..Filter::default() });
    let mut cursor = Cursor::new(filter);
    let mut news = || {
        gate.flush().unwrap();
        let mut sorts = Vec::new();
        // One at a time, to show that it goes on from a break.
        while cursor.position() < reader.head().unwrap().seq {
            let keep = |event: &StoredEvent| {
                sorts.push(event.event);
                Break(())
            };
            reader.scan(&mut cursor, keep).unwrap();
        }
        sorts
    };
    assert_eq!(news(), [EventKind::Admitted; 2]);
    assert_eq!(news(), []);
    let build = Request { parent: Some(child.raw()), ..Request::new("scout", "build") };
    let Decision::Escalated(asked) = gate.decide(&build).unwrap() else { panic!("not escalated") };
    gate.answer(asked.id(), workticket_host::Answer::Reject).unwrap();
    spend(&gate, 1);
    drop(child.delegate(&turn).unwrap());
    use EventKind::{Admitted, Ended, Escalated, Rejected};
    assert_eq!(news(), [Escalated, Rejected, Admitted, Ended]);
}

#[test]
fn many_threads_lose_no_event() {
    let site = Site::new();
    let gate = with_scout(site.open());
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| (0..5000).for_each(|_| assert_eq!(denial(&gate, "scout"), None)));
        }
        (0..70).for_each(|stop| _ = gate.stop(Some(&format!("n{stop}")), "").unwrap());
    });
    drop(gate);
    let ids = site.events_of(EventKind::Admitted).into_iter().map(|event| event.ticket.unwrap());
    assert!(ids.eq(1..=15_000));
    assert_eq!(site.events_of(EventKind::Ended).len(), 15_000);
    assert_eq!(site.verify(None).damage, None);
}

#[test]
fn provenance_names_the_chain_and_the_work_item() {
    let gate = with_scout(Gate::new(Policy::parse(POLICY).unwrap(), Options::default()).unwrap());
    let turn = Request::new("wesley", "turn");
    let root = gate.admit(&Request { work_item: Some("w-1"), ..turn }).unwrap();
    let child = root.delegate(&turn).unwrap();
    let label = child.provenance().unwrap();
    assert_eq!(label.chain, [root.id(), child.id()]);
    assert_eq!(label.principal.as_deref(), Some("scout"));
    assert_eq!((&*label.kind, label.work_item.as_deref()), ("turn", Some("w-1")));
    gate.revoke(&root).unwrap();
    assert_eq!(child.provenance().unwrap_err().code(), Some(Code::TicketRevoked));
    gate.set_enforced(Mode::ENFORCE, false).unwrap();
    assert_eq!(child.provenance().unwrap().chain, [child.id()]);
}
