"""Which model to ask, and how."""

from dataclasses import dataclass

from graphcoder.config.options import Calling
from graphcoder.config.settings import ProviderKind


@dataclass(frozen=True)
class ModelSpec:
    # A LiteLLM name or, with `base_url`, whatever that server calls the model.
    name: str
    base_url: str | None = None
    # The user's explicit word.
    temperature: float | None = None
    # Sent unless the model's provider requires or advises its own default.
    default_temperature: float = 0.1
    max_tokens: int | None = None
    reasoning_effort: str | None = None
    # Seconds that the model may stay silent, before its reply or within it.
    timeout: float = 600
    calling: Calling = "auto"
    # These are for the embedded model.
    window: int | None = None
    threads: int | None = None
    folder: str = ""
    # These describe the server at `base_url`. It has a name if it is one of the `providers`.
    provider: str = ""
    kind: ProviderKind = "openai"
    key_variable: str = "LLM_API_KEY"
