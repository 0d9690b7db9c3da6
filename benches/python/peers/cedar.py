"""cedarpy, with the policy and entities parsed once. It only answers: no ticket, no budget."""

import json

from cedarpy import Entities, PolicySet, is_authorized

from timing import Case
from workload import AGENTS, ALLOWED, KINDS, Request, verify

POLICY = """
permit (principal, action, resource) when {
    !principal.stopped &&
    principal.active &&
    principal.rank >= resource.min_rank &&
    principal.tools.contains(context.tool)
};
"""


def decide() -> Case:
    policies = PolicySet.from_str(POLICY)
    crew = [
        {"uid": {"type": type(row).__name__, "id": row.name}, "attrs": row._asdict(), "parents": []}
        for row in AGENTS + KINDS
    ]
    entities = Entities.from_json_str(json.dumps(crew))
    verify(lambda request: is_authorized(_query(request), policies, entities).allowed)
    return Case(
        "is_authorized(query, policies, entities).allowed",
        "query",
        map(_query, ALLOWED),
        is_authorized=is_authorized,
        policies=policies,
        entities=entities,
    )


def _query(request: Request) -> dict[str, object]:
    # Structured ids skip Cedar's parser, and a context given as text skips a copy.
    return {
        "principal": {"type": "Agent", "id": request.agent.name},
        "action": {"type": "Action", "id": "admit"},
        "resource": {"type": "Kind", "id": request.kind.name},
        "context": json.dumps({"tool": request.tool}),
    }
