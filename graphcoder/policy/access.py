"""What a call wants to do, in the terms that the gate judges."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Access:
    kind: Literal["read", "write", "run", "manage"]
    """`manage` waits for or stops a command that has already passed the gate."""
    target: str = ""
    """The path or command, as the model gave it."""
    leaves_sandbox: bool = False
    """The model asks to run this command outside the sandbox."""
