"""Writes a thread as a transcript."""

from graphcoder.graph.state import State
from graphcoder.graph.transcript import OWN_KEY, as_lines, records
from graphcoder.threads.transcripts.outline import Outline


def as_jsonl(thread: str, state: State) -> str:
    """Blocks. The outline rides on the last record, because Mini-Agent refuses other types."""
    written = list(records(thread, state, with_images=True))
    if written:
        written[-1][OWN_KEY]["outline"] = Outline.of(state).model_dump(exclude_defaults=True)
    return as_lines(written).decode()
