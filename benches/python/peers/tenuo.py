"""Tenuo: a chain of signed warrants, and a proof from their holder with each call."""

import time

import tenuo
from tenuo import Authorizer, SigningKey, Warrant
from tenuo.audit import audit_logger
from tenuo.exceptions import TenuoError

from timing import Case
from workload import AGENT, TOOLS, echo, verify_scope


def verify_and_check(links: int) -> Case:
    """Verifies a parsed chain, and checks a tool and its proof, which was signed beforehand."""
    issuer, holder, chain = _issue(links)
    authorizer = Authorizer(trusted_roots=[issuer.public_key])
    # The time is supplied, since a proof from an earlier window costs a second signature check.
    now = int(time.time())
    proofs = {tool: bytes(chain[-1].sign(holder, tool, {}, now)) for tool in TOOLS}
    verify_scope(
        lambda tool: authorizer.check_chain(chain, tool, {}, proofs[tool], as_of=now), TenuoError
    )
    return Case(
        "authorizer.check_chain(chain, tool, {}, proof, as_of=now)",
        "tool, proof",
        [(tool, proofs[tool]) for tool in AGENT.tools],
        authorizer=authorizer,
        chain=chain,
        now=now,
    )


def guarded_call() -> Case:
    """`@guard` signs a proof for each call, and then checks it. Its audit log is off."""
    audit_logger.configure(enabled=False)
    issuer, holder, (warrant,) = _issue(1)
    roots = [issuer.public_key]
    calls = {
        tool: tenuo.guard(warrant, tool=tool, keypair=holder, trusted_roots=roots)(echo)
        for tool in TOOLS
    }
    verify_scope(lambda tool: calls[tool]("text"), TenuoError)
    return Case('call("text")', "call", [calls[tool] for tool in AGENT.tools])


def _issue(links: int) -> tuple[SigningKey, SigningKey, list[Warrant]]:
    """The issuer, the last holder, and a chain in which each warrant has a new holder."""
    issuer, holder = SigningKey.generate(), SigningKey.generate()
    tools: dict[str, dict[str, object]] = {tool: {} for tool in AGENT.tools}
    chain = [Warrant.issue(issuer, tools, holder=holder.public_key)]
    for _ in range(1, links):
        signer, holder = holder, SigningKey.generate()
        chain.append(chain[-1].attenuate(tools, signer, holder=holder.public_key))
    return issuer, holder, chain
