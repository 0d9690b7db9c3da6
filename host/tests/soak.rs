//! 100,000,000 tickets, ended in every way there is, with flat memory and balances that add up.
//! `make soak` runs it.

use std::time::Duration;

use workticket_host::*;

const ROUNDS: u64 = 10;
const TICKETS_PER_ROUND: u64 = 10_000_000;
const CREW: [&str; 4] = ["kim", "wes", "una", "tom"];
const POLICY: &str = r#"
ranks = ["ensign"]
units.tokens.closes = ["model"]
classes.think.model = ["*"]
rank.ensign.grants = ["think"]
kind.run = { ttl = "10m", cap.tokens = 10_000 }
kind.build.escalate = [{}]
account.ship.limit.tokens = 1_000_000_000_000
account.crew.parent = "ship"
"#;

struct Soak {
    gate: Gate,
    clock: TestClock,
    random: fastrand::Rng,
    /// A root and its child, which end when they are replaced if not before.
    running: Vec<Option<(Ticket, Ticket)>>,
    issued: u64,
    charged: u64,
}

impl Soak {
    fn round(&mut self) -> Result<(), Error> {
        let goal = self.issued + TICKETS_PER_ROUND;
        while self.issued < goal {
            self.work()?;
            self.disturb()?;
        }
        self.running.fill_with(|| None);
        // First the abandoned tickets expire, and then their holds lapse.
        for _ in 0..2 {
            self.clock.advance(Duration::from_hours(2));
            self.gate.advance()?;
        }
        let status = self.gate.status()?;
        assert_eq!(
            (status.tickets.len(), status.holds, status.counts.admitted),
            (0, 0, self.issued)
        );
        for account in status.accounts.values() {
            assert_eq!((account.spent["tokens"], account.held["tokens"]), (self.charged, 0));
        }
        Ok(())
    }

    fn work(&mut self) -> Result<(), Error> {
        let label = (self.random.usize(..64) == 0).then(|| format!("{:016}", self.issued));
        let estimate = [("tokens", self.random.u64(..300))];
        let request =
            Request { estimate: &estimate, ..Request::new(CREW[self.random.usize(..4)], "run") };
        let root = self.gate.admit(&Request {
            key: label.as_deref(),
            work_item: label.as_deref(),
            ..request
        })?;
        let child =
            root.delegate(&Request { principal: CREW[self.random.usize(..4)], ..request })?;
        self.issued += 2;

        let (held, actual) = (self.random.u64(..500), self.random.u64(..500));
        let hold = child.hold(Sink::Model, None, &[("tokens", held)])?;
        if self.random.usize(..16) == 0 {
            self.gate.revoke(&root)?;
        }
        self.charged += match self.random.usize(..8) {
            0 => hold.release().map(|()| 0)?,
            1 => hold.finish().map(|()| held)?,
            _ => hold.settle(&[("tokens", actual)]).map(|()| actual)?,
        };
        let place = self.random.usize(..self.running.len());
        self.running[place] = Some((root, child));
        Ok(())
    }

    fn disturb(&mut self) -> Result<(), Error> {
        let name = CREW[self.random.usize(..4)];
        match self.random.usize(..100_000) {
            0 => self.gate.reload(Policy::parse(POLICY)?)?,
            1..10 => {
                assert!(self.gate.stop(Some(name), "soak")?.known && self.gate.lift(Some(name))?)
            }
            10..50 => assert!(matches!(
                self.gate.decide(&Request::new(name, "build"))?,
                Decision::Escalated(_)
            )),
            50..150 => self.clock.advance(Duration::from_mins(1)),
            150..300 => self.abandon(name)?,
            _ => {}
        }
        Ok(())
    }

    /// Leaves tickets and holds for the gate to find.
    fn abandon(&mut self, name: &str) -> Result<(), Error> {
        for _ in 0..2 {
            let Outcome::Admitted(admission) =
                self.gate.raw().decide(&Request::new(name, "run"))?
            else {
                panic!("nothing stands in its way")
            };
            let _hold = self.gate.raw().hold(
                Some(admission.ticket),
                &Effect::at(Sink::Model),
                &[("tokens", 7)],
            )?;
            (self.issued, self.charged) = (self.issued + 1, self.charged + 7);
        }
        Ok(())
    }
}

fn main() -> Result<(), Error> {
    let testing = Testing::default();
    let clock = testing.clock.clone();
    let gate = Gate::new(
        Policy::parse(POLICY)?,
        Options { testing: Some(testing), ..Options::default() },
    )?;
    for id in CREW {
        gate.enroll(
            id,
            &Enrollment { rank: Some("ensign"), account: Some("crew"), ..Default::default() },
        )?;
    }
    let running = Vec::from_iter((0..1000).map(|_| None));
    let mut soak =
        Soak { gate, clock, random: fastrand::Rng::with_seed(1), running, issued: 0, charged: 0 };
    let mut growth = Vec::new();
    for _ in 0..ROUNDS {
        let mut result = Ok(());
        let heap = allocation_counter::measure(|| result = soak.round());
        result?;
        println!(
            "{:>11} tickets {:>12} tokens {:>+9} bytes of heap",
            soak.issued, soak.charged, heap.bytes_current
        );
        growth.push(heap.bytes_current);
    }
    // A table may still double once when a later round is a little busier than the first.
    assert!(growth[1..].iter().sum::<i64>() <= growth[0], "memory grows with the tickets issued");
    Ok(())
}
