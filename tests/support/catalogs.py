"""What servers say about their models."""

import json

from tests.support.repositories import fill


def listed(name, prompt="0.001", completion="0.002", *, window=64_000, inputs=("text",), **prices):
    """An entry of OpenRouter's list."""
    return {
        "id": name,
        "context_length": window,
        "architecture": {"input_modalities": [*inputs], "output_modalities": ["text"]},
        "pricing": {"prompt": prompt, "completion": completion, **prices},
    }


def offer(server, *entries):
    server.pages["/v1/models"] = {"data": [*entries]}


def serve_llama(server, name="tiny", *, window=8192, vision=False):
    """Answer as a llama-server with one model does."""
    page = {"data": [{"id": name, "owned_by": "llamacpp", "meta": {"n_ctx_train": 65536}}]}
    props = {"default_generation_settings": {"n_ctx": window}, "modalities": {"vision": vision}}
    server.pages |= {"/models": page, "/v1/models": page, "/props": props}


def configure(home, **settings):
    fill(home, {"config.toml": json.dumps(settings)})
