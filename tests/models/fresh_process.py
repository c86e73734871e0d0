"""Asks each model named, with blocking calls forbidden; then prints what the process did.

Usage: python -m tests.models.fresh_process NAME=BASE_URL...
"""

import json
import sys

from graphcoder.environment import command_environment
from graphcoder.models.catalog import check_model, context_window
from graphcoder.models.spec import ModelSpec

HEAVY = ("httpx", "langchain_core", "litellm", "openai")
report = {"heavy_at_first": [name for name in HEAVY if name in sys.modules]}
hosts, blocked = set(), []


def watch_network(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect":
        host = arguments[1][0]
    else:
        return
    host = host.decode() if isinstance(host, bytes) else host
    hosts.add(host)
    if host != "127.0.0.1":
        raise OSError(f"{host} is not the provider")


def forbid_blocking():
    """Apply the very rules of `langgraph dev`, and note even the errors that get swallowed."""
    from blockbuster import BlockingError
    from langgraph_runtime_inmem.queue import _enable_blockbuster

    _enable_blockbuster()
    BlockingError.__init__ = lambda _, function: blocked.append(function)


def main():
    from graphcoder.models.client import complete
    from tests.models.asking import TASK, TOOLS, answered, run

    async def two_steps(spec):
        await check_model(spec)
        await context_window(spec)
        reply = await complete(spec, TASK, TOOLS)
        reply = await complete(spec, TASK + answered(reply), TOOLS)
        return reply.message.content

    async def every_model():
        pairs = [argument.split("=") for argument in sys.argv[1:]]
        return [await two_steps(ModelSpec(name, url or None)) for name, url in pairs]

    sys.addaudithook(watch_network)
    forbid_blocking()
    inherited = command_environment()
    report.update(answers=run(every_model()), hosts=sorted(hosts), blocked=blocked)
    report["heavy"] = [name for name in HEAVY if name in sys.modules]
    report["leaked"] = sorted(set(command_environment()) - set(inherited))
    print(json.dumps(report))


if __name__ == "__main__":
    main()
