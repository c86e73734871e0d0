"""Imports Hugging Face's client late, with its telemetry off and its warnings silenced."""

import logging
from typing import Any

from graphcoder.environment import set_for_ourselves


def hub_client() -> Any:
    set_for_ourselves("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub
    import huggingface_hub.utils

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    return huggingface_hub
