"""How a model makes its calls: natively, in its text, or in JSON that a schema constrains."""

import re
from collections.abc import Collection

from graphcoder.config.options import Calling
from graphcoder.models.errors import ModelError
from graphcoder.models.info import ModelInfo
from graphcoder.models.local.names import is_local
from graphcoder.models.spec import ModelSpec

# As Ollama, vLLM, llama-server, OpenRouter and Gemini say it.
_NO_TOOLS = re.compile(
    r"not support (tools|tool (use|call)|function call)|enable-auto-tool-choice"
    r"|tools param requires|support tool use"
    r"|(tools?|tool (use|calling)|function calling) (is|are) not (enabled|supported)",
    re.IGNORECASE,
)
_NO_SCHEMAS = re.compile(r"response_format|json.schema|grammar", re.IGNORECASE)


def calling_for(spec: ModelSpec, info: ModelInfo | None, *, compact: bool) -> Calling:
    """`auto` is native, until the server refuses that."""
    if is_local(spec):
        return "text" if spec.calling == "text" else "schema"
    if spec.calling != "auto" or info is None:
        return spec.calling
    if compact and info.takes_schemas:
        return "schema"
    return "text" if info.takes_tools is False else "auto"


def in_effect(calling: Calling, refused: Collection[str]) -> Calling:
    return "text" if calling in refused else calling


def is_refusal(calling: Calling, error: ModelError) -> bool:
    pattern = {"auto": _NO_TOOLS, "schema": _NO_SCHEMAS}.get(calling)
    return bool(pattern and pattern.search(error.cause))
