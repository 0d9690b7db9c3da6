"""One turn of work: admitted, metered, and then stopped."""

import workticket as wt

gate = wt.Gate()
gate.enroll("scout", rank="lieutenant", callsign="Wesley")

with gate.admit("scout", "agentic_run", cap={"tokens": 20_000}) as ticket:
    ticket.check("tool", "read_file")
    with ticket.hold("model", {"tokens": 800}) as hold:
        hold.settle({"tokens": 640})

    gate.stop("wesley", reason="looping")
    try:
        ticket.check("tool", "read_file")
    except wt.Refused as refused:
        print(refused.code)
