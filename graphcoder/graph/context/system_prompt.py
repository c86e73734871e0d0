"""Assembles the executor's system prompt, and notices when it is out of date."""

import hashlib
import platform
from datetime import date
from pathlib import Path

from graphcoder.config.markdown import read_prompt
from graphcoder.graph.acting import mcp
from graphcoder.graph.active_profile import profile_of
from graphcoder.graph.history import clean
from graphcoder.graph.starting.setup import settings_of, workspace_of
from graphcoder.graph.state import State, View
from graphcoder.prompts import prompt
from graphcoder.workspace.instructions import instruction_files, user_instructions


def fresh_prompt(state: State) -> View:
    """The system prompt as it would be built now. Reads files and runs git."""
    place = f"Folder: {_folder(state)}\nPlatform: {platform.system()}"
    news = clean(profile_of(state).environment(workspace_of(state)))
    project = project_instructions(state)
    if name := settings_of(state).active_prompt:
        project = f"The user's instructions:\n{clean(read_prompt(name))}\n\n{project}"
    if served := mcp.system_text(state):
        project = f"{project}\n\n{served}".strip()
    name = profile_of(state).executor_prompt
    system = prompt(name, environment=f"{place}\n{news}", instructions=project)
    sources = hashlib.sha256(f"{name}\n{place}\n{project}".encode()).hexdigest()[:16]
    return {"system": system, "sources": sources, "news": news}


def subagent_prompt(state: State, role: str) -> str:
    place = f"Folder: {_folder(state)}\nPlatform: {platform.system()}\nDate: {date.today()}"
    instructions = project_instructions(state)
    return prompt("subagent", role=clean(role), environment=place, instructions=instructions)


def _folder(state: State) -> Path:
    """An attempt is told the project's own path, which leads to its copy."""
    workspace = workspace_of(state)
    return workspace.origin or workspace.root


def project_instructions(state: State) -> str:
    files = instruction_files(workspace_of(state), settings_of(state).index_file)
    sections = [f"The project's instructions, from {name}:\n{text}" for name, text in files.items()]
    if own := user_instructions():
        sections.insert(0, f"The user's instructions for every project:\n{own}")
    return clean("\n\n".join(sections))
