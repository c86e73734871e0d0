"""The stored format's versions. A migration that has been released is never changed."""

import sqlite3

from graphcoder.errors import GraphcoderError

# Migration N, counted from 1, leads to format N. LangGraph makes and migrates its own two tables.
MIGRATIONS: tuple[tuple[str, ...], ...] = (
    ("CREATE TABLE journal (key TEXT PRIMARY KEY, entry TEXT NOT NULL)",),
)


def migrate(connection: sqlite3.Connection) -> None:
    [(version,)] = connection.execute("PRAGMA user_version")
    if version > len(MIGRATIONS):
        raise GraphcoderError(
            f"This thread is stored in format {version}, by a newer graphcoder.",
            f"Upgrade graphcoder: this one reads formats up to {len(MIGRATIONS)}.",
        )
    for number, statements in enumerate(MIGRATIONS[version:], start=version + 1):
        connection.execute("BEGIN IMMEDIATE")
        for statement in statements:
            connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {number}")
        connection.commit()
