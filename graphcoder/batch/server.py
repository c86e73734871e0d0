"""Serves the worker's graph with aegra, which keeps runs in PostgreSQL and queues them in Redis."""

import asyncio
import os
import re
import socket
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote

from graphcoder.addresses import is_loopback
from graphcoder.batch.local import asks_for_every_edit, common_settings
from graphcoder.batch.protocol import TOKEN, token
from graphcoder.batch.runner import raise_limits
from graphcoder.batch.worker import VARIABLE, Terms
from graphcoder.config.options import Options
from graphcoder.config.settings import Settings
from graphcoder.environment import keys_file, load_keys, set_for_ourselves, treat_as_password
from graphcoder.errors import GraphcoderError, UsageError

SHORTEST_TOKEN = 16
_STORES = {"DATABASE_URL": "postgresql://USER@HOST/DATABASE", "REDIS_URL": "redis://HOST:6379/0"}
_IN_LOGIN = re.compile(r"://[^:/]*(?P<before>:)(?P<password>[^?]+)(?P<after>@[^:/@?]*)")
_IN_QUERY = re.compile(r"(?P<before>password=)(?P<password>[^&]+)(?P<after>)")
_FIXED = {
    "AEGRA_CONFIG": str(Path(__file__).with_name("aegra.json")),
    "REDIS_BROKER_ENABLED": "true",
    "WORKER_COUNT": "1",
    "CRON_ENABLED": "false",
    "LANGGRAPH_STRICT_MSGPACK": "true",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
}
_DEFAULTS = {"ENV_MODE": "PRODUCTION", "LOG_LEVEL": "WARNING", "BG_JOB_TIMEOUT_SECS": str(6 * 3600)}


def serve(terms: Terms, host: str, port: int, jobs: int, tell: Callable[[str], None]) -> None:
    """Serve until a signal comes. Raise GraphcoderError if the server cannot start."""
    load_keys()
    _require_token(host)
    _require_engine()
    hide_stores()
    fixed = _FIXED | {"N_JOBS_PER_WORKER": str(jobs), VARIABLE: terms.as_variable()}
    for name in fixed:
        os.environ.pop(name, None)
    for name, value in (_DEFAULTS | fixed).items():
        set_for_ourselves(name, value)
    with _bound(host, port) as listener:
        asyncio.run(_run(terms.options, listener, jobs, tell))


def hide_stores() -> None:
    """Keep both addresses from commands, and hide their passwords in text.

    The rest, such as redis://127.0.0.1:6379/0, may well be in a repository or belong in a patch.
    """
    for name in _STORES:
        url = os.environ.pop(name)
        set_for_ourselves(name, url)
        for found in (*_IN_LOGIN.finditer(url), *_IN_QUERY.finditer(url)):
            for spelling in {found["password"], unquote(found["password"])}:
                treat_as_password(spelling, found["before"], found["after"], name)
    if implied := os.environ.get("PGPASSWORD"):
        treat_as_password(implied, before="PGPASSWORD=", after="", name="PGPASSWORD")


def _require_token(host: str) -> None:
    remedy = f"Set {TOKEN} to the output of `openssl rand -hex 32`, here and for the clients."
    if not (token() or is_loopback(host)):
        raise UsageError(f"A worker runs commands, so on {host!r} it needs a token.", remedy)
    if 0 < len(token()) < SHORTEST_TOKEN:
        raise UsageError(f"{TOKEN} is shorter than {SHORTEST_TOKEN} characters.", remedy)


def _require_engine() -> None:
    if not find_spec("aegra_api"):
        raise UsageError(
            "A worker needs aegra, in an environment of its own with Python 3.12 or later.",
            'In a clone: uv venv -p 3.12 ENV && uv pip install -p ENV . "aegra-api==0.11.*" '
            '"opentelemetry-instrumentation>=0.60b0"',
        )
    for name, example in _STORES.items():
        if not os.environ.get(name):
            raise UsageError(
                f"{name} is not set.", f"Set it to {example}, in the environment or {keys_file()}."
            )


def _bound(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        cause = f"Cannot listen on {host}, port {port}: {error.strerror or error}."
        raise UsageError(cause, "Choose another --port or --host.") from None


async def _run(
    options: Options, listener: socket.socket, jobs: int, tell: Callable[[str], None]
) -> None:
    import uvicorn

    from graphcoder.batch.guard import guard_worker

    raise_limits(jobs)
    settings, notices = await common_settings(options)
    for notice in notices + _cautions(options, settings):
        tell(notice)
    await asyncio.to_thread(_require_stores)
    app = guard_worker(import_module("aegra_api.main").app)
    config = uvicorn.Config(
        app, lifespan="on", proxy_headers=False, log_config=None, access_log=False
    )
    server = uvicorn.Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    while not (server.started or serving.done()):
        await asyncio.sleep(0.05)
    if server.started:
        host, port = listener.getsockname()[:2]
        address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        tell(f"Serving at {address} with {settings.model}, {jobs} tasks at a time.")
    await serving
    if not server.started:
        raise GraphcoderError("The server did not start.", "Its log above says why.")


def _require_stores() -> None:
    """Try both servers first, because aegra reports one that is down with a long traceback."""
    psycopg, redis = import_module("psycopg"), import_module("redis")
    url = import_module("aegra_api.settings").settings.db.database_url_sync
    trials: dict[str, Callable[[], object]] = {
        "DATABASE_URL": lambda: psycopg.connect(url, connect_timeout=10).close(),
        "REDIS_URL": lambda: redis.from_url(os.environ["REDIS_URL"], socket_timeout=10).ping(),
    }
    for name, trial in trials.items():
        try:
            trial()
        except (psycopg.OperationalError, redis.RedisError) as error:
            cause = f"Cannot use the server that {name} names: {str(error).splitlines()[0]}"
            raise GraphcoderError(cause, "Start it, or correct the address.") from None
        except (psycopg.Error, ValueError):
            # Their text would quote the address, with its password.
            raise UsageError(f"{name} is not a usable address.", f"Try: {_STORES[name]}") from None


def _cautions(options: Options, settings: Settings) -> list[str]:
    mode = settings.permissions.default_mode
    if settings.sandbox is not True and (options.yes or mode == "bypassPermissions"):
        return [
            "Without --sandbox, every client can read most of your files, and send them anywhere."
        ]
    if asks_for_every_edit(options, settings):
        return [
            "Calls that need approval are refused, and so is every edit. "
            "Try: --sandbox --permission-mode acceptEdits"
        ]
    return []
