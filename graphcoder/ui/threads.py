"""Shows stored threads."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import IO, Any

from rich.text import Text

from graphcoder.events import Check
from graphcoder.storage.store import Card
from graphcoder.text import count
from graphcoder.ui import attempts, pieces
from graphcoder.ui.safe import readable, visible
from graphcoder.ui.screen import LiveScreen, plain_console


def print_list(cards: Sequence[Card], file: IO[str]) -> None:
    console = plain_console(file)
    rows = [("ID", "UPDATED", "STATUS", "FOLDER", "TASK")]
    for card in cards:
        place = Path(card.workspace).name if console.is_terminal else card.workspace
        place = f"{card.machine}:{place}" if card.machine else place
        rows.append((card.id, local_time(card.updated), card.status, place, card.title))
    widths = [max(len(row[column]) for row in rows) for column in range(4)]
    for row in rows:
        line = "  ".join([*map(str.ljust, row, widths), row[-1]])
        text = Text(visible(line), "bold" if row is rows[0] else "")
        if console.is_terminal:
            text.truncate(console.width, overflow="ellipsis")
        console.print(text, soft_wrap=True)


def print_thread(thread: dict[str, Any], file: IO[str], *, verbose: bool) -> None:
    screen = LiveScreen(plain_console(file))
    facts = (thread["status"], count(thread["turns"], "turn"), thread["model"], thread["workspace"])
    screen.print(Text(visible(f"Thread {thread['id']} · {' · '.join(filter(None, facts))}"), "dim"))
    results = {entry["call_id"]: entry for entry in thread["messages"] if entry["role"] == "tool"}
    lines = None if verbose else 3
    for entry in thread["messages"]:
        if entry["role"] == "user":
            screen.print(Text(f"\n{entry.get('turn', '')}> {readable(entry['text'])}", "bold"))
        elif entry["role"] == "note":
            screen.print(pieces.excerpt(entry["text"], lines))
        elif entry["role"] == "assistant" and entry["text"]:
            screen.print(Text(readable(entry["text"])))
        for call in entry.get("calls", []):
            result = results.get(call["call_id"], {"ok": False, "text": "(no result yet)"})
            label = "Check" if entry["role"] == "check" else call["tool"]
            about = pieces.subject(call["arguments"])
            screen.print(pieces.call_line(label, about, ok=result["ok"]))
            screen.print(pieces.excerpt(result["text"], lines), indent=2)
    for one in thread.get("attempts", []):
        checks = (Check(**check) for check in one["checks"])
        standing = attempts.standing(one["status"], one["changed_files"], checks, one["review"])
        name = f"Turn {one['turn']}, attempt {one['number']}" + " (applied)" * one["applied"]
        screen.print(pieces.call_line(name, standing, ok=one["status"] == "done"))
        if said := f"{one['cause']}\n{one['text']}".strip():
            screen.print(pieces.excerpt(said, lines), indent=2)


def local_time(stored: str) -> str:
    try:
        return datetime.fromisoformat(stored).astimezone().strftime("%Y-%m-%d %H:%M")
    except ValueError:
        return ""
