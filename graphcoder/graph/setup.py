"""Works out a run's workspace and settings, from its options, its thread and the files."""

import os
from pathlib import Path

from graphcoder.config import sources
from graphcoder.config.options import Options
from graphcoder.config.settings import NEED_NO_TRUST, Role, RoleSettings, Settings
from graphcoder.environment import load_keys
from graphcoder.errors import UsageError
from graphcoder.graph.state import Setup, State
from graphcoder.models.choice import choose_model
from graphcoder.models.spec import ModelSpec
from graphcoder.text import storable
from graphcoder.workspace.paths import Workspace

STUDIO_WORKSPACE = "GRAPHCODER_STUDIO_WORKSPACE"
"""The variable that names the default folder of a server, which itself runs elsewhere."""
_REMEMBERED = ("model", "base_url", "checks")
_TEMPERATURES: dict[Role, float] = {"planner": 0.5}


def set_up(options: Options, earlier: Setup | None) -> tuple[Setup, list[str]]:
    """Also returns what the user should be told."""
    load_keys()
    root = _workspace(options, earlier)
    notices: list[str] = []
    named = sources.from_file(Path(options.config), required=True) if options.config else {}
    remembered = {
        key: value
        for key, value in (earlier["settings"] if earlier else {}).items()
        if key in _REMEMBERED and value and key not in named
    }
    if "model" in remembered and "base_url" not in named:
        # A model's name means something only together with its endpoint, or lack of one.
        remembered.setdefault("base_url", "")
    settings = sources.overlay(
        [
            sources.from_file(sources.user_file()),
            _project_settings(root, notices),
            named,
            sources.from_variables(),
            remembered,
            sources.from_options(options),
        ]
    )
    if not settings.get("model"):
        settings["model"] = _default_model(settings, notices)
    _make_workspace(root)
    return {"workspace": str(root), "settings": settings}, notices


def settings_of(state: State) -> Settings:
    return Settings.model_validate(state["setup"]["settings"])


def workspace_of(state: State) -> Workspace:
    return Workspace(Path(state["setup"]["workspace"]))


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


def _project_settings(root: Path, notices: list[str]) -> sources.Layer:
    layer = sources.from_file(root / sources.PROJECT_FILE)
    if ignored := sorted(set(layer) - NEED_NO_TRUST):
        notices.append(f"Ignoring {', '.join(ignored)} in {sources.PROJECT_FILE}: not trusted.")
    return {key: value for key, value in layer.items() if key in NEED_NO_TRUST}


def _default_model(settings: sources.Layer, notices: list[str]) -> str:
    if settings.get("base_url"):
        raise UsageError("--base-url needs a model's name.", "Add --model NAME.")
    model, variable = choose_model()
    notices.append(f"Using {model}, because {variable} is set. --model chooses another.")
    return model
