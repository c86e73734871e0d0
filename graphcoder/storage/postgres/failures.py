"""Turns a failure of the server or the network into a cause and a remedy."""

import re

import psycopg

from graphcoder.config.storage_url import Address
from graphcoder.environment import redact
from graphcoder.errors import GraphcoderError, UsageError
from graphcoder.text import one_line

_PREAMBLE = re.compile(r"(connection (failed|is bad): )?(connection to server .*? failed: )?")
# libpq gives no code for a refused connection, only the server's words.
_REFUSALS = {
    r"password|authentication|role .* (does not exist|is not permitted)|pg_hba": (
        "Check the user and the password in `storage_url`, and that the server admits them."
    ),
    r"database .* does not exist": "Create it with `createdb`, or correct `storage_url`.",
    r"too many|connection slots": "Try again later, or raise the server's max_connections.",
    r"SSL|certificate": "Check `sslmode` and the certificates that `storage_url` names.",
}
_UNREACHABLE = "Check that the server runs, and the host and port in `storage_url`."
_UNENCODABLE = "its host is no valid name, or a % escape in it is not UTF-8"
_RESUME = "Its finished steps are kept."
_BY_CODE = {
    "42501": "Have the user granted CREATE on the database, or given the schema `graphcoder`.",
    "25006": "Point `storage_url` at a server that takes writes, not at a replica.",
    "53100": f"Free some space on the server, then resume the thread. {_RESUME}",
    "22P05": "Use a database whose encoding is UTF8.",
}


def not_connected(address: Address, error: psycopg.Error | UnicodeError) -> GraphcoderError:
    why = _UNENCODABLE if isinstance(error, UnicodeError) else _words(error)
    if isinstance(error, psycopg.ProgrammingError | UnicodeError):
        return UsageError(f"`storage_url` is wrong: {why}.", "Correct it, or remove it.")
    remedies = (remedy for words, remedy in _REFUSALS.items() if re.search(words, why))
    cause = f"Cannot connect to {address.url}: {why}."
    return GraphcoderError(cause, next(remedies, _UNREACHABLE))


class LostError(GraphcoderError):
    """The connection has ended, and its locks with it."""

    def __init__(self, address: Address, why: psycopg.Error | str) -> None:
        super().__init__(
            f"The connection to {address.url} was lost: {_words(why)}.",
            f"Once the server answers, resume the thread. {_RESUME}",
        )


def refused(address: Address, error: psycopg.Error) -> GraphcoderError:
    remedy = _BY_CODE.get(error.sqlstate or "", f"See the server's log, then try again. {_RESUME}")
    return GraphcoderError(f"Cannot use {address.url}: {_words(error)}.", remedy)


def lock_lost(thread: str) -> GraphcoderError:
    return GraphcoderError(
        f"The lock on thread {thread} was lost, so the run has stopped.",
        "Resume it. If `storage_url` leads through a pooler, that must pool by session.",
    )


def _words(error: psycopg.Error | str) -> str:
    first = _PREAMBLE.sub("", str(error).strip().partition("\n")[0], count=1)
    return one_line(redact(first.removeprefix("FATAL:")), 200).rstrip(".")
