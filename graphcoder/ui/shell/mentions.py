"""`@file` in a message attaches the file, a folder's listing, or a picture."""

import asyncio
import re
from pathlib import Path

from graphcoder.errors import ActionError
from graphcoder.graph.starting.setup import workspace_of
from graphcoder.storage import images
from graphcoder.ui.shell.session import Session
from graphcoder.workspace import files
from graphcoder.workspace.paths import Workspace
from graphcoder.workspace.walk import outline

MOST_CHARS = 50_000
_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))')
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


async def attachments(session: Session, text: str) -> list[str]:
    """A word that names no file, such as a decorator, is left as it is."""
    if session.setup is None:
        return []
    workspace = workspace_of({"setup": session.setup})
    found = []
    for name in dict.fromkeys(quoted or bare for quoted, bare in _MENTION.findall(text)):
        try:
            found.append(await asyncio.to_thread(_attachment, workspace, session, name))
        except (ActionError, OSError) as error:
            session.say(f"@{name[:200]} was not attached: {error}", "yellow")
    return list(filter(None, found))


def _attachment(workspace: Workspace, session: Session, word: str) -> str:
    names = (word, word.rstrip(".,;:!?)'\""))
    name = next((name for name in names if name and workspace.locate(name).exists()), None)
    if name is None:
        return ""
    path = workspace.locate(name)
    if workspace.hidden(workspace.spelled(name)) or workspace.hidden(path):
        raise ActionError("a rule denies reading it.")
    if path.is_dir():
        return f"{name} holds:\n{outline(Workspace(path, hidden=workspace.hidden), 4000)}"
    if Path(name).suffix.lower() in _PICTURES:
        folder = session.store.folder(session.thread)
        return images.marker(images.store(folder, files.read_bytes(path)), name)
    text = images.inert(files.read_text(path, 4 * MOST_CHARS))
    cut = f"\n[Cut after {MOST_CHARS:,} characters.]" if len(text) > MOST_CHARS else ""
    return f"{name}:\n{text[:MOST_CHARS]}{cut}"
