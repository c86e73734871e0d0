"""Judges a sandboxed command's connections, by rules of the form `Network(host:port)`."""

from graphcoder.errors import ActionError
from graphcoder.policy.rules import RuleList
from graphcoder.workspace.sandbox.bounds import LOOPBACK, Address
from graphcoder.workspace.sandbox.registries import address_in

TOOL = "Network"


def parse(target: str) -> list[Address]:
    """Read addresses as they are shown, with spaces between them. Raises ActionError."""
    addresses = [address_in(f"https://{word}") for word in target.split()]
    if not addresses or None in addresses:
        raise ActionError("Give each address as HOST or HOST:PORT.")
    return list(filter(None, addresses))


def rule_for(address: Address) -> str:
    return f"{TOOL}({address})"


def matching(rules: RuleList, address: Address) -> str | None:
    """Return the rule for `address`. What WebFetch is denied, a command is denied too."""
    names = (LOOPBACK, "127.0.0.1", "::1") if address.host == LOOPBACK else (address.host,)
    found = (rules.for_address(name, address.port) for name in names)
    fetches = map(rules.for_domain, names) if rules.kind == "deny" else ()
    return rules.for_tool(TOOL) or next(filter(None, (*found, *fetches)), None)
