//! A store of each format, as its version left it. They must always open: never make one anew.

use crate::*;

const HEAD: &str = "24:646a1e6d46f440ecae3dc8dd278b14e44a8303789935e0007791b5e1ad886ef0";

#[test]
fn format_1_opens() {
    let site = Site::new();
    std::fs::write(site.path().join(DATABASE), include_bytes!("format-1.sqlite3")).unwrap();
    let head = Some(HEAD.parse().unwrap());
    assert_eq!(site.verify(head).damage, None);
    let (events, lines) = (site.events(Filter::default()), include_str!("format-1.jsonl").lines());
    assert_eq!(events.len(), lines.clone().count());
    for (event, line) in events.iter().zip(lines) {
        let expected: serde_json::Map<_, _> = serde_json::from_str(line).unwrap();
        let event = serde_json::json!(event);
        expected.iter().for_each(|(key, value)| assert_eq!(&event[key], value, "{line}"));
    }

    // Its owner crashed with a hold of 300 open, after spending 40 and a top-up of 5.
    let gate = site.open();
    assert_eq!((spent(&gate, "crew"), spent(&gate, "fleet")), (340, 340));
    assert_eq!(gate.status().unwrap().accounts["crew"].limit["tokens"], Some(1005));
    assert_eq!((denial(&gate, "o-1"), denial(&gate, "wesley")), (Some(Code::AgentStopped), None));
    assert!(!gate.record_outcome("scout", true, "task-1").unwrap());
    assert_eq!(site.events_of(EventKind::Recovered).len(), 1);
    assert_eq!(site.verify(head).damage, None);
}
