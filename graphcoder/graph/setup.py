"""Works out a run's workspace and settings, from its options, its thread and the files."""

import json
import os
from functools import lru_cache
from pathlib import Path

from graphcoder.config import sources, trust
from graphcoder.config.options import Options
from graphcoder.config.rules import unconsulted
from graphcoder.config.settings import Role, RoleSettings, RunSettings, Settings
from graphcoder.environment import load_keys, redact
from graphcoder.errors import ActionError, UsageError
from graphcoder.graph import memory
from graphcoder.graph.state import Setup, State
from graphcoder.models.choice import choose_model
from graphcoder.models.spec import ModelSpec
from graphcoder.policy.policy import Policy
from graphcoder.text import storable
from graphcoder.workspace import sandbox
from graphcoder.workspace.paths import Workspace

STUDIO_WORKSPACE = "GRAPHCODER_STUDIO_WORKSPACE"
"""The variable that names the default folder of a server, which itself runs elsewhere."""
_TEMPERATURES: dict[Role, float] = {"planner": 0.5}


def set_up(options: Options, earlier: Setup | None) -> tuple[Setup, list[str]]:
    """Also returns what the user should be told."""
    load_keys()
    root = _workspace(options, earlier)
    project, notices = trust.Project.read(root).settings()
    given = sources.from_options(options)
    named = memory.config_layer(options.config, earlier)
    remembered = memory.remembered(earlier, given, named if options.config else {})
    settings = sources.overlay(
        [
            sources.from_file(sources.user_file()),
            project,
            sources.from_saved_rules(root),
            named,
            sources.from_variables(),
            remembered,
            given,
        ]
    )
    if not settings.get("model"):
        settings["model"] = _default_model(settings, notices)
    if remembered.get("base_url") and "model" in given and "base_url" not in given:
        notices.append(f'This thread uses {remembered["base_url"]}. --base-url "" leaves it.')
    _refuse_keys(settings)
    permissions = settings.get("permissions", {})
    _resolve_folders(permissions, "additionalDirectories", root)
    _resolve_folders(settings, "sandbox_writable", root)
    if settings.get("sandbox"):
        writable = [
            *permissions.get("additionalDirectories", []),
            *settings.get("sandbox_writable", []),
        ]
        sandbox.bubblewrap([root, *map(Path, writable)])
    notices += unconsulted([*permissions.get("deny", []), *permissions.get("ask", [])])
    _make_workspace(root)
    # A policy has resolved links and the user's folders, which may have moved since the last run.
    _policy.cache_clear()
    grants = list(earlier.get("grants", [])) if earlier else []
    setup = Setup(workspace=str(root), settings=settings, grants=grants, config=named)
    setup["flags"] = memory.flags_to_keep(remembered | given)
    return setup, notices


def settings_of(state: State) -> Settings:
    return RunSettings.model_validate(state["setup"]["settings"])


def policy_of(state: State) -> Policy:
    setup = state["setup"]
    grants = tuple(setup.get("grants", []))
    return _policy(setup["workspace"], json.dumps(setup["settings"]), grants)


def workspace_of(state: State) -> Workspace:
    """Its `hidden` may block, so call that off the event loop."""
    return policy_of(state).workspace


def sandbox_of(state: State) -> sandbox.Sandbox | None:
    policy = policy_of(state)
    settings = policy.settings
    if not settings.sandbox:
        return None
    writable = tuple(map(Path, settings.sandbox_writable))
    return sandbox.Sandbox(policy.workspace, settings.sandbox_network, writable, policy.read_only)


def model_for(role: Role, settings: Settings) -> ModelSpec:
    own = settings.roles.get(role, RoleSettings())
    shared = settings.sampler
    return ModelSpec(
        name=own.model or settings.model or "",
        base_url=settings.base_url or None,
        temperature=shared.temperature if own.temperature is None else own.temperature,
        default_temperature=_TEMPERATURES.get(role, 0.1),
        max_tokens=own.max_new_tokens or shared.max_new_tokens,
        reasoning_effort=own.reasoning_effort or shared.reasoning_effort,
        timeout=settings.request_timeout,
    )


@lru_cache(maxsize=16)
def _policy(root: str, settings: str, grants: tuple[str, ...]) -> Policy:
    return Policy(Path(root), RunSettings.model_validate(json.loads(settings)), grants)


def _workspace(options: Options, earlier: Setup | None) -> Path:
    if earlier and not options.workspace:
        root = Path(earlier["workspace"])
        if not root.is_dir():
            raise UsageError(
                f"This thread's folder, {root}, is gone.",
                "If it has moved, name the new place with --output-dir.",
            )
        return root
    root = Path(options.workspace or os.environ.get(STUDIO_WORKSPACE, ".")).expanduser().resolve()
    if storable(str(root)) != str(root):
        raise UsageError(f"The path {str(root)!r} is not valid UTF-8.", "Rename the folder.")
    return root


def _make_workspace(root: Path) -> None:
    try:
        root.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"Cannot work in {root}: {error.strerror}.", "Name a folder with --output-dir."
        ) from error


def _refuse_keys(settings: sources.Layer) -> None:
    for key, value in settings.items():
        if redact(text := json.dumps(value)) != text:
            raise UsageError(
                f"`{key}` holds an API key, and settings are stored with the thread.",
                "Refer to its variable instead, and name that in pass_env.",
            )


def _resolve_folders(table: sources.Layer, key: str, root: Path) -> None:
    if key in table:
        try:
            table[key] = [storable(str(Workspace(root).locate(name))) for name in table[key]]
        except ActionError as error:
            raise UsageError(f"In `{key}`, {error}", "Correct it, or remove it.") from error


def _default_model(settings: sources.Layer, notices: list[str]) -> str:
    if settings.get("base_url"):
        raise UsageError("--base-url needs a model's name.", "Add --model NAME.")
    model, variable = choose_model()
    notices.append(f"Using {model}, because {variable} is set. --model chooses another.")
    return model
