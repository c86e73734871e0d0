"""The database's format and its versions. A migration that has been released is never changed.

All tables are in the schema `graphcoder`, apart from those of any other user of LangGraph.
"""

from graphcoder.errors import GraphcoderError
from graphcoder.storage.postgres.connection import Connection
from graphcoder.storage.store import missing_postgres_extra

# Migration N, counted from 1, leads to format N. LangGraph has migrations for its own tables.
MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        "CREATE TABLE format (version integer NOT NULL, store text NOT NULL)",
        "INSERT INTO format VALUES (0, left(md5(random()::text || clock_timestamp()), 12))",
        """CREATE TABLE cards (
            thread text PRIMARY KEY, card text NOT NULL, updated timestamptz NOT NULL)""",
        # Where, and when, each machine last worked on a thread.
        """CREATE TABLE places (
            thread text, machine text, workspace bytea NOT NULL, updated timestamptz NOT NULL,
            PRIMARY KEY (thread, machine))""",
        "CREATE INDEX ON places (machine)",
        # A thread's subagents are checkpointed under names of their own.
        "CREATE TABLE names (thread text, name text, PRIMARY KEY (thread, name))",
        """CREATE TABLE journal (
            thread text, key text, machine text NOT NULL, entry text NOT NULL,
            PRIMARY KEY (thread, key))""",
    ),
)
# The form with two keys shares no lock with the threads', which have one.
_ONE_AT_A_TIME = "SELECT pg_advisory_xact_lock(hashtext('graphcoder'), 1)"
_HAS_TABLE = "SELECT FROM pg_tables WHERE schemaname = 'graphcoder' AND tablename = %s"


def migrate(connection: Connection) -> str:
    """Bring the format up to date. Return the store's ID, which is the same under every URL."""
    if check_format(connection) < len(MIGRATIONS):
        with connection.transaction():
            connection.execute(_ONE_AT_A_TIME)
            _upgrade(connection, check_format(connection))
    [row] = connection.execute("SELECT store FROM format")
    return str(row["store"])


def check_format(connection: Connection) -> int:
    """Return the format's version. Raise GraphcoderError if it is newer than this release."""
    version = _highest(connection, "format", "version") or 0
    if version > len(MIGRATIONS):
        raise GraphcoderError(
            f"The shared store is in format {version}, by a newer graphcoder.",
            f"Upgrade graphcoder: this one reads formats up to {len(MIGRATIONS)}.",
        )
    return version


def migrate_checkpoints(connection: Connection) -> None:
    """Bring LangGraph's tables up to date. A mere listing skips this, and so the slow import."""
    try:
        from langgraph.checkpoint.postgres import PostgresSaver
    except ImportError as error:
        raise missing_postgres_extra() from error

    saver = PostgresSaver(connection)
    if (_highest(connection, "checkpoint_migrations", "v") or 0) < len(saver.MIGRATIONS) - 1:
        # A concurrent build of an index fits in no transaction, and would wait for whoever is
        # waiting for the lock.
        saver.MIGRATIONS = [text.replace(" CONCURRENTLY", "") for text in saver.MIGRATIONS]
        with connection.transaction():
            connection.execute(_ONE_AT_A_TIME)
            saver.setup()


def _upgrade(connection: Connection, version: int) -> None:
    # IF NOT EXISTS would need the right to create schemas, even where this one exists.
    if not connection.execute("SELECT FROM pg_namespace WHERE nspname = 'graphcoder'").rowcount:
        connection.execute("CREATE SCHEMA graphcoder")
    for number, statements in enumerate(MIGRATIONS[version:], start=version + 1):
        for statement in statements:
            connection.execute(statement)
        connection.execute("UPDATE format SET version = %s", [number])
    migrate_checkpoints(connection)


def _highest(connection: Connection, table: str, column: str) -> int | None:
    if not connection.execute(_HAS_TABLE, [table]).rowcount:
        return None
    [row] = connection.execute(f"SELECT max({column}) FROM graphcoder.{table}")
    return None if row["max"] is None else int(row["max"])
