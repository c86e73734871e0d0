"""The settings that hold in a folder, before a thread or a run has its say."""

from pathlib import Path

from graphcoder.config import claude, mcp_servers, settings, sources, storage_url, trust
from graphcoder.config.rules import unconsulted
from graphcoder.config.sources import Layer
from graphcoder.environment import load_keys


def folder_layers(root: Path, named: Layer) -> tuple[list[Layer], list[str]]:
    """Return the layers, lowest first, and notices for the user. `named` is from `--config`."""
    project, notices = trust.Project.read(root).settings()
    layers = [
        sources.from_file(sources.user_file()),
        project,
        sources.from_saved_rules(root),
        named,
        sources.from_variables(),
    ]
    for url in filter(None, (layer.get("storage_url") for layer in layers)):
        storage_url.hide_password(url)
    claude_files = [root / name for name in claude.PROJECT_FILES]
    if sources.overlay(layers).get("claude_user_settings"):
        layers.insert(0, claude.from_user_file())
        claude_files.append(claude.user_file())
    notices += claude.problems(claude_files) + mcp_servers.problems(root / mcp_servers.PROJECT_FILE)
    return layers, notices + settings.unsupported_hooks(sources.overlay(layers).get("hooks", {}))


def command_layers(root: Path, config: str | Path | None) -> tuple[list[Layer], list[str]]:
    """Load the API keys and return the folder's layers, for a command that runs no turn."""
    load_keys()
    layers, notices = folder_layers(root, sources.from_config(config) if config else {})
    rules = sources.overlay(layers).get("permissions", {})
    return layers, notices + unconsulted([*rules.get("deny", []), *rules.get("ask", [])])
