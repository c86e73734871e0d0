"""One lasting connection to a server. It lives on the pool's event loop, and gives plain data."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import httpx2
from mcp import Client
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.types import Implementation

from graphcoder.config.mcp_servers import Entry
from graphcoder.environment import server_environment
from graphcoder.errors import ActionError
from graphcoder.redaction import redact
from graphcoder.text import one_line, storable, storable_data
from graphcoder.tools.mcp.convert import resource_text
from graphcoder.workspace.commands.process import SERVER_LAUNCHER, ServerSupervisor, wait

Data = dict[str, Any]

MOST_PAGES = 100
_SIGN_OF_LIFE_SECONDS = 5.0
_CLOSING_SECONDS = 8.0
_US = Implementation(name="graphcoder", version=version("graphcoder"))

# The SDK logs a traceback for each stray line that a server prints.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())
    logging.getLogger(_name).propagate = False


class Connection:
    """A connection, which starts to open at once. A request that fails raises ActionError."""

    def __init__(self, entry: Entry, root: Path) -> None:
        self.failure = ""
        self.has_worked = False
        self.planning = False
        """The server was last told that plan mode is on."""
        self._entry, self._root = entry, root
        self._client: Client | None = None
        self._supervisor: ServerSupervisor | None = None
        self._status = 0
        self._settled, self._closing = asyncio.Event(), asyncio.Event()
        self._task = asyncio.create_task(self._live())

    async def tools(self) -> list[Data]:
        client = await self._ready()
        if client.server_capabilities.tools is None:
            return []
        return await self._listed(client.list_tools, "tools")

    async def templates(self) -> list[str]:
        client = await self._ready()
        if client.server_capabilities.resources is None:
            return []
        found = await self._listed(client.list_resource_templates, "resourceTemplates")
        return [template["uriTemplate"] for template in found]

    async def call(self, tool: str, arguments: Data) -> Data:
        client = await self._ready()
        return await self._request(client.call_tool(tool, arguments), self._entry.timeout)

    async def read(self, uri: str) -> list[str]:
        """Return the texts of a resource."""
        client = await self._ready()
        limit = min(self._entry.timeout, self._entry.startup_timeout)
        reply = await self._request(client.read_resource(uri), limit)
        return list(filter(None, map(resource_text, reply["contents"])))

    async def close(self) -> None:
        self._closing.set()
        if not self._settled.is_set():
            self._task.cancel()
        await asyncio.wait([self._task], timeout=_CLOSING_SECONDS)
        self._task.cancel()
        self._settled.set()

    async def _ready(self) -> Client:
        await self._settled.wait()
        if self.failure or self._client is None:
            raise ActionError(self.failure or "It was closed.")
        return self._client

    async def _listed(self, page_at: Callable[..., Awaitable[Any]], key: str) -> list[Data]:
        async def pages() -> Data:
            items, cursors = [], [None]
            while len(cursors) <= MOST_PAGES:
                page = _plain(await page_at(cursor=cursors[-1]))
                items += page[key]
                if not page.get("nextCursor") or page["nextCursor"] in cursors:
                    return {key: items}
                cursors.append(page["nextCursor"])
            raise ActionError(f"Its list goes on for more than {MOST_PAGES} pages.")

        limit = self._entry.startup_timeout
        return list((await self._request(pages(), limit, is_vital=True))[key])

    async def _request(self, reply: Awaitable[Any], ms: float, *, is_vital: bool = False) -> Data:
        try:
            async with asyncio.timeout(ms / 1000):
                data = _plain(await reply)
        except TimeoutError:
            problem = f"It gave no answer within {ms / 1000:g} s."
            if is_vital or not await self._is_responsive():
                self._give_up(problem)
            raise ActionError(problem) from None
        except Exception as error:
            if isinstance(error, ConnectionClosedError) or not await self._is_responsive():
                self._give_up(self._explained(error))
            raise ActionError(self.failure or self._explained(error)) from None
        self.has_worked = True
        secrets = self._entry.values(only_secrets=True)
        return dict(storable_data(data, lambda text: _redacted(text, secrets)))

    async def _is_responsive(self) -> bool:
        """Tell a slow or refused request from a server that is stuck or gone."""
        with suppress(Exception):
            async with asyncio.timeout(min(_SIGN_OF_LIFE_SECONDS, self._entry.timeout / 1000)):
                client = await self._ready()
                has_tools = client.server_capabilities.tools is not None
                await (client.list_tools() if has_tools else client.list_resource_templates())
                return True
        return False

    def _give_up(self, why: str) -> None:
        self.failure = self.failure or why
        self._closing.set()

    async def _live(self) -> None:
        """Hold the connection until it closes. The SDK must open and close a client in one task."""
        try:
            try:
                await self._hold("legacy")
            except Exception as error:
                # Some older servers die of the newer greeting, so it comes second.
                cause = _innermost(error)
                is_hang_up = isinstance(cause, ConnectionClosedError)
                if self._settled.is_set() or is_hang_up or not isinstance(cause, MCPError):
                    raise
                await self._hold("auto")
        except Exception as error:
            self.failure = self.failure or self._explained(error)
        finally:
            self._client = None
            self._settled.set()

    async def _hold(self, mode: str) -> None:
        async with (
            asyncio.timeout(self._entry.startup_timeout / 1000) as limit,
            self._transport() as transport,
            Client(transport, mode=mode, client_info=_US, cache=None) as self._client,
        ):
            limit.reschedule(None)
            self._settled.set()
            await self._closing.wait()

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        entry = self._entry.expanded()
        if entry.type == "sse":
            yield sse_client(entry.url, entry.headers, sse_read_timeout=24 * 3600)
        elif entry.type != "stdio":
            # Each request has a limit of our own.
            http = await asyncio.to_thread(httpx2.AsyncClient, headers=entry.headers, timeout=None)
            http.event_hooks["response"].append(self._note_status)
            async with http:
                yield streamable_http_client(entry.url, http_client=http)
        else:
            self._supervisor = supervisor = await asyncio.to_thread(ServerSupervisor)
            process = StdioServerParameters(
                command=SERVER_LAUNCHER[0],
                args=[*SERVER_LAUNCHER[1:], entry.command, *entry.args],
                env=server_environment() | entry.env,
                cwd=self._root,
            )
            try:
                yield stdio_client(process, supervisor.stderr)
            finally:
                supervisor.end()
                await wait(supervisor.gone)

    async def _note_status(self, response: httpx2.Response) -> None:
        """Keep the HTTP status, which the SDK's errors leave out."""
        if response.request.method == "POST":
            self._status = response.status_code

    def _explained(self, error: BaseException) -> str:
        error = _innermost(error)
        if isinstance(error, TimeoutError):
            text = f"It did not start within {self._entry.startup_timeout / 1000:g} s."
        elif isinstance(error, ConnectionClosedError):
            text = "It closed the connection."
        else:
            text = f"{str(error).rstrip('.') or type(error).__name__}."
        values = self._entry.values(only_secrets=False)
        text = one_line(_redacted(text, values), 1000)
        if self._supervisor and isinstance(error, TimeoutError | ConnectionClosedError):
            last = " ".join(_redacted(self._supervisor.printed.take(), values).splitlines()[-3:])
            text += f" It last printed: {one_line(last, 400)}" if last.strip() else ""
        return f"{text} The HTTP status was {self._status}." if self._status >= 400 else text


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _plain(reply: Any) -> Any:
    if isinstance(reply, dict):
        return reply
    return reply.model_dump(mode="json", by_alias=True, exclude_none=True)


def _redacted(text: str, secrets: dict[str, str]) -> str:
    for secret, mark in secrets.items():
        text = text.replace(secret, mark)
    return redact(storable(text))
