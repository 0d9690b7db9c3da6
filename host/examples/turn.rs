//! One turn of work: admitted, metered, and then stopped.

use workticket_host::{Enrollment, Error, Gate, Limit, Options, Policy, Request, Sink};

fn main() -> Result<(), Error> {
    let gate = Gate::new(Policy::embedded(), Options::default())?;
    gate.enroll("scout", &Enrollment { rank: Some("lieutenant"), ..Default::default() })?;

    let cap = &[("tokens", Limit::of(20_000))];
    let ticket = gate.admit(&Request { cap, ..Request::new("scout", "agentic_run") })?;
    ticket.check(Sink::Tool, Some("read_file"))?;
    ticket.hold(Sink::Model, None, &[("tokens", 800)])?.settle(&[("tokens", 640)])?;

    gate.stop(Some("scout"), "looping")?;
    if let Err(Error::Refused(code)) = ticket.check(Sink::Tool, Some("read_file")) {
        println!("{code}");
    }
    Ok(())
}
