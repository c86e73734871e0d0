"""A real PostgreSQL server of the tests' own, on loopback."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.support.processes import eventually, free_port

PASSWORD = "c0rrect h@rse/battery"


class Postgres:
    def __init__(self, port):
        self.port = port
        self.url = self.url_of("threads")

    def url_of(self, database, user="agent", password=PASSWORD):
        return f"postgresql://{user}:{quote(password, safe='')}@127.0.0.1:{self.port}/{database}"

    def sql(self, query, values=None, database="threads"):
        """As the administrator. Returns the rows, if there are any."""
        import psycopg

        url = self.url_of(database, "admin")
        with psycopg.connect(url, autocommit=True, client_encoding="UTF8") as connection:
            cursor = connection.execute(query, values)
            return cursor.fetchall() if cursor.description else []

    def connections(self):
        return self.sql("SELECT count(*) FROM pg_stat_activity WHERE usename = 'agent'")[0][0]

    def disconnect(self):
        """As a restart or a failover would."""
        ended = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'agent'"
        self.sql(ended)
        assert eventually(lambda: not self.connections())

    def dump(self):
        """Every stored value, as bytes."""
        tables = self.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'graphcoder'")
        wanted = [name for (name,) in tables if name not in ("format", "checkpoint_migrations")]
        rows = [row for name in wanted for row in self.sql(f"TABLE graphcoder.{name}")]
        values = [value for row in rows for value in row]
        return b"\n".join(v if isinstance(v, bytes) else repr(v).encode() for v in values)

    def shape(self):
        """Every column, index and constraint."""
        queries = (
            """SELECT table_name, column_name, data_type, is_nullable, column_default
            FROM information_schema.columns WHERE table_schema = 'graphcoder'
            ORDER BY table_name, ordinal_position""",
            "SELECT indexdef FROM pg_indexes WHERE schemaname = 'graphcoder' ORDER BY 1",
            """SELECT conrelid::regclass::text, pg_get_constraintdef(oid) FROM pg_constraint
            WHERE connamespace = 'graphcoder'::regnamespace ORDER BY 1, 2""",
        )
        return [row for query in queries for row in self.sql(query)]

    def empty(self):
        from graphcoder.storage.postgres.store import close_all

        close_all()
        self.sql("DROP SCHEMA IF EXISTS graphcoder CASCADE")


@contextmanager
def serving():
    programs = _programs()
    # Not under pytest's own folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="graphcoder-postgres-") as name:
        folder, port = Path(name), free_port()
        options = {"cwd": folder, "env": {"LC_ALL": "C"}} | _unprivileged(folder)
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        initdb = ["-D", "data", "-U", "admin", "--pwfile=password", "-A", "scram-sha-256"]
        initdb += ["-E", "UTF8", "--no-sync"]
        done = subprocess.run([programs / "initdb", *initdb], capture_output=True, **options)
        assert done.returncode == 0, done.stderr
        command = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port)]
        command += ["-k", "", "-F", "-c", "shared_buffers=16MB", "-c", "autovacuum=off"]
        with (
            (folder / "log").open("wb") as log,
            subprocess.Popen(command, stderr=log, **options) as process,
        ):
            try:
                server = Postgres(port)
                assert eventually(lambda: _answers(server)), (folder / "log").read_text()
                server.sql(f"CREATE ROLE agent LOGIN PASSWORD '{PASSWORD}'", database="postgres")
                server.sql("CREATE DATABASE threads OWNER agent", database="postgres")
                yield server
            finally:
                process.send_signal(signal.SIGQUIT)


def _programs():
    """The folder of the server's programs, which Debian keeps off PATH."""
    on_path = [Path(found).resolve()] if (found := shutil.which("initdb")) else []
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True), *on_path]
    lacking = "" if found else "PostgreSQL"
    lacking = lacking if find_spec("psycopg") else "the postgres extra"
    if lacking:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{lacking} is not installed")
    return found[0].parent


def _unprivileged(folder):
    """PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    user = pwd.getpwnam("nobody")
    os.chown(folder, user.pw_uid, user.pw_gid)
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


def _answers(server):
    import psycopg

    with suppress(psycopg.OperationalError):
        return server.sql("SELECT 1", database="postgres")
    return False
