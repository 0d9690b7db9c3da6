//! The paths that have no rival, at the usual size and far beyond it. No cost may outgrow its job.

use workticket::{Enrollment, Mode, Request, Sink};
use workticket_benches::subject::{self, NOW, TURN};
use workticket_benches::table::Table;
use workticket_benches::workload::Workload;
use workticket_host::{Decision, Gate, HookVerdict, Options, Policy};

fn main() {
    let (mut table, workload) = (Table::default(), Workload::default());
    let bytes = bytes_a_ticket(&workload);
    live_tickets(&mut table, &workload);
    decisions(&mut table, &workload);
    patterns(&mut table, &workload);
    principals(&mut table, &workload);
    losing_authority(&mut table, &workload);
    table.print();
    if let Some(bytes) = bytes {
        println!("\n{bytes} bytes of memory a ticket, with one unit; each further unit adds 32");
    }
}

/// Linux only.
fn bytes_a_ticket(workload: &Workload) -> Option<usize> {
    const COUNT: usize = 1_000_000;
    let resident = || {
        let status = std::fs::read_to_string("/proc/self/status").ok()?;
        status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse::<usize>().ok()
    };
    let before = resident()?;
    let mut gate = subject::core(workload, COUNT);
    (0..COUNT).for_each(|_| _ = subject::admit(&mut gate, None));
    Some((resident()? - before) * 1024 / COUNT)
}

/// An order that defeats the prefetcher. The stride is prime, and above any count.
fn scattered<T: Copy>(items: &[T]) -> Vec<T> {
    (0..items.len()).map(|place| items[place * 2_654_435_761 % items.len()]).collect()
}

fn live_tickets(table: &mut Table, workload: &Workload) {
    for count in [1_000, 1_000_000] {
        let mut gate = subject::core(workload, count + 1);
        let live: Vec<_> = (0..count).map(|_| subject::admit(&mut gate, None)).collect();
        let (checker, access) = (gate.checker(), gate.access(Sink::Model, None));
        let passes = |&ticket: &_| checker.passes(ticket, &access, NOW.monotonic);
        table.operation(format!("with {count} live tickets, time supplied"));
        table.cycle("check 256 of them", &scattered(&live)[..256], passes);
        table.cycle("check all of them, scattered", &scattered(&live), passes);
        table.cycle("decide and close", &[TURN], |request| {
            let outcome = gate.decide(request, NOW);
            subject::close(&mut gate, outcome)
        });
        let (places, mut live) = (scattered(&Vec::from_iter(0..count)), live);
        table.cycle("close any of them, and decide", &places, |&place| {
            let closed = gate.close(live[place], NOW).is_ok();
            live[place] = subject::admit(&mut gate, None);
            closed
        });
    }
}

fn admits(gate: &Gate) -> impl Fn(&Request) -> bool {
    |request| matches!(gate.decide(request), Ok(Decision::Admitted(_)))
}

fn decisions(table: &mut Table, workload: &Workload) {
    let gate = subject::host(workload, &[], Options::default());
    let shadow = subject::host(workload, &[], Options { mode: Mode::SHADOW, ..Options::default() });
    let parent = gate.admit(&TURN).expect("it is admitted");
    let too_junior = Request { kind: "kind_17", ..TURN };
    table
        .operation("workticket-host: decide and close")
        .cycle("plain", &[TURN], admits(&gate))
        .cycle("by callsign", &[Request { principal: "CALL_AGENT_0", ..TURN }], admits(&gate))
        .cycle("delegated", &[Request { parent: Some(parent.raw()), ..TURN }], admits(&gate))
        .cycle("with a key", &[Request { key: Some("turn-7f3a9c"), ..TURN }], admits(&gate))
        .cycle("with a work item", &[Request { work_item: Some("task-42"), ..TURN }], admits(&gate))
        .cycle("denied", &[too_junior], |request| {
            matches!(gate.decide(request), Ok(Decision::Denied(_)))
        })
        .cycle("shadowed, would deny", &[too_junior], admits(&shadow));
    gate.add_hook(|_| HookVerdict::Passed).expect("the gate is open");
    table.cycle("with a hook", &[TURN], admits(&gate));

    let target = gate.target(Sink::Tool, Some("tool_3"));
    table
        .operation("workticket-host: check, with its clock")
        .cycle("no name", &[&parent], |ticket| ticket.check(Sink::Model, None).is_ok())
        .cycle("a target", &[&parent], |ticket| ticket.check_target(&target).is_ok())
        .cycle("a name", &["tool_3"], |name| parent.check(Sink::Tool, Some(name)).is_ok())
        .cycle("refused", &["tool_30"], |name| parent.check(Sink::Tool, Some(name)).is_err());
}

fn patterns(table: &mut Table, workload: &Workload) {
    table.operation("workticket-host: check a name");
    for count in [12, 4_096, 40_960] {
        let pattern = |n: usize| {
            [format!("exact_{n}"), format!("server{n}__*"), format!("*.zone{n}")][n % 3].clone()
        };
        let patterns: Vec<_> = (0..count).map(pattern).collect();
        let names: Vec<_> =
            patterns.iter().map(|pattern| pattern.replace('*', "list_files")).collect();
        let ticket = subject::host(workload, &patterns, Options::default())
            .admit(&TURN)
            .expect("it is admitted");
        table.cycle(&format!("{count} patterns"), &names, |name| {
            ticket.check(Sink::Tool, Some(name)).is_ok()
        });
    }
}

fn principals(table: &mut Table, workload: &Workload) {
    table.operation("workticket-host: decide and close by alias");
    for count in [100, 100_000] {
        let gate = subject::host(workload, &[], Options::default());
        let aliases: Vec<_> = (0..count)
            .map(|n| format!("did:probos:0f8fad5b-d9cb-469f-a165-70867728950e:{n:036}"))
            .collect();
        for (n, alias) in aliases.iter().enumerate() {
            let change = Enrollment {
                rank: Some("rank_0"),
                aliases: Some(&[alias]),
                ..Enrollment::default()
            };
            gate.enroll(&format!("slot_{n}"), &change).expect("the rank is declared");
        }
        let requests: Vec<_> =
            aliases.iter().map(|alias| Request { principal: alias, ..TURN }).collect();
        table.cycle(&format!("{count} principals"), &scattered(&requests), admits(&gate));
    }
}

fn losing_authority(table: &mut Table, workload: &Workload) {
    let text = subject::policy(workload, &[]);
    for count in [10_000, 100_000, 1_000_000] {
        let mut gate = subject::core(workload, count);
        (0..count).for_each(|_| _ = subject::admit(&mut gate, None));
        let compile = |_: &mut _| std::cell::Cell::new(Policy::compile(&text).ok());
        let set_rank = |gate: &mut subject::Core, rank| {
            assert!(
                gate.enroll(
                    TURN.principal,
                    &Enrollment { rank: Some(rank), ..Enrollment::default() },
                    NOW
                )
                .is_ok()
            );
        };
        table
            .operation(format!("with {count} live tickets of one principal"))
            .once_each("reload", &mut gate, compile, |gate, policy| {
                assert!(policy.take().is_some_and(|policy| gate.reload(policy, NOW).is_ok()));
            })
            .once_each(
                "demote",
                &mut gate,
                |gate| set_rank(gate, "rank_1"),
                |gate, ()| set_rank(gate, "rank_0"),
            );
        assert_eq!(gate.live_tickets(), count);
    }
}
