from workticket import _native


def test_the_tickets_are_what_the_json_has(crewed, tmp_path):
    gate = crewed(store=tmp_path, mode="shadow")
    root = gate.admit("tom", "turn", cap={"tokens": 50}, work_item="bug-7", origin="captain")
    root.hold("model", {"tokens": 7}).settle({})
    tickets = [root, root.delegate("kim", "build"), gate.admit("stranger", "turn")]
    tickets += [gate.admit("kim", "turn", scope=["read"]) for _ in range(5000)]

    listed = gate.status()["tickets"]
    reply = _native.send_order(tmp_path, {"order": "status"}, None, 60)
    assert [it["id"] for it in listed] == [ticket.id for ticket in tickets]
    assert listed == reply["status"]["tickets"]
    assert listed[1]["would_deny"] == "agency_insufficient"


def test_the_few_tickets_that_outlast_a_burst_are_listed_and_stopped(gate):
    kept = [gate.admit("kim", "turn") for _ in range(16_000)][3::5300]
    assert [ticket["id"] for ticket in gate.status()["tickets"]] == [ticket.id for ticket in kept]
    assert gate.stop().revoked == len(kept) == 4
