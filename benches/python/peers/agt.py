"""Microsoft's Agent Governance Toolkit: `govern` around a tool."""

import warnings

from timing import Case
from workload import AGENT, echo, verify_scope

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    from agentmesh.governance import GovernanceDenied, govern

POLICY = f"""
apiVersion: governance.toolkit/v1
name: tools
default_action: deny
rules:
  - name: granted
    condition: "action.type in {list(AGENT.tools)}"
    action: allow
"""


def guarded_call(*, audit: bool) -> Case:
    """`govern` takes the first argument as the action. Its audit log is on by default."""
    call = govern(echo, policy=POLICY, audit=audit)
    verify_scope(call, GovernanceDenied)
    return Case("call(tool)", "tool", AGENT.tools, call=call)
