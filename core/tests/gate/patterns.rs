//! Which names a pattern opens.

use crate::ship::*;

fn assert_opens(sink: Sink, pattern: &str, opened: &[&str], shut: &[&str]) {
    let mut policy = TERMS.builder();
    policy.class("tried", false).unwrap();
    policy.pattern("tried", sink, pattern).unwrap();
    policy.grant("ensign", "tried").unwrap();
    let mut ship = Ship::new(policy.finish().unwrap(), 1, &config());
    let ticket = ship.admit(Request { scope: Some(&["tried"]), ..turn("kim") });
    for name in opened.iter().chain(shut) {
        let effect = Effect::named(sink, name);
        assert_eq!(
            ship.check(ticket, effect).is_ok(),
            opened.contains(name),
            "{pattern} on {name:?}"
        );
    }
    assert_eq!(ship.passes(ticket, Effect::at(sink)), pattern == "*");
}

#[test]
fn a_pattern_is_exact_a_prefix_a_suffix_or_everything() {
    assert_opens(Sink::Tool, "git", &["git"], &["Git", "git ", "gi", "gitk", "", "*"]);
    assert_opens(Sink::Tool, "get_*", &["get_", "get_x", "get_語"], &["get", "forget_x"]);
    assert_opens(Sink::Store, "*.log", &["a.log", "a.b.log"], &["log", "alog", "a.log.x"]);
    assert_opens(Sink::Post, "*", &["", "anything"], &[]);
}

#[test]
fn long_patterns_and_names_match_in_full() {
    for length in [63, 64, 65, 254] {
        let stem = "x".repeat(length);
        assert_opens(Sink::Tool, &format!("{stem}*"), &[&stem, &stem.repeat(9)], &[&stem[1..]]);
    }
    let suffix = "y".repeat(253);
    assert_opens(
        Sink::Store,
        &format!("*.{suffix}"),
        &[&format!("{suffix}{suffix}.{suffix}")],
        &[&suffix],
    );
}

#[test]
fn egress_takes_a_bare_host_in_any_case_with_at_most_one_trailing_dot() {
    let not_hosts = [
        "",
        ".",
        "ok.example..",
        ".ok.example",
        "https://ok.example",
        "ok.example:443",
        "ok.example/",
        "a@ok.example",
        "ok.example\0",
        " ok.example",
        "ök.example",
    ];
    assert_opens(Sink::Egress, "OK.example.", &["ok.example", "Ok.Example."], &not_hosts);
    assert_opens(Sink::Egress, "*", &["bad.example", "10.0.0.1", "::1"], &not_hosts);
    let outside =
        ["ok.example", "notok.example", "a.ok.example.bad.example", "bad.example/.ok.example"];
    assert_opens(Sink::Egress, "*.ok.example", &["a.ok.example", "A.B.OK.example."], &outside);
    assert_opens(Sink::Egress, "10.1.*", &["10.1.2.3"], &["10.10.2.3"]);
    assert_opens(Sink::Egress, "2001:db8::1", &["2001:DB8:0:0:0:0:0:1"], &["2001:db8::2"]);
}

#[test]
fn a_reserved_name_opens_only_to_its_class() {
    let mut ship = ship();
    let scores = Effect::named(Sink::Tool, "read_scores");
    let computer = ship.admit(turn("system:computer"));
    let agents = [turn("una"), under(computer, turn("una"))].map(|request| ship.admit(request));
    assert!(ship.passes(computer, scores));
    assert_eq!(agents.map(|ticket| ship.check(ticket, scores)), [Err(Code::TicketOutOfScope); 2]);
    assert!(TERMS.builder().grant("commander", "evaluator").is_err());
}

#[test]
fn anything_else_is_no_pattern() {
    for pattern in ["", "**", "*git", "a*b", "*.", "*.a*"] {
        assert!(TERMS.builder().pattern("read", Sink::Tool, pattern).is_err(), "{pattern}");
    }
    for pattern in ["https://example.com", "example.com:443", "example.com/*"] {
        assert!(TERMS.builder().pattern("read", Sink::Egress, pattern).is_err(), "{pattern}");
    }
}
