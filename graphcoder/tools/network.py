"""The call that asks the user for the addresses that the sandbox has refused a command.

No model is offered it: it follows the command, and passes the gate as any call does.
"""

from pydantic import BaseModel

from graphcoder.policy import network
from graphcoder.policy.access import Access
from graphcoder.tools.base import Tool, ToolContext, ToolResult


class Network(BaseModel):
    addresses: str
    """With spaces between them."""


async def _allow(arguments: Network, ctx: ToolContext) -> ToolResult:
    return ToolResult(f"The user has now allowed {arguments.addresses}. Try again.")


NETWORK = Tool(
    name=network.TOOL,
    description="Let sandboxed commands reach these addresses.",
    arguments=Network,
    access=lambda arguments: Access("connect", arguments.addresses),
    run=_allow,
)
