"""Judges a change by its checks: whether they pass, and what they prove of each hunk.

Nothing here needs the graph or a model. Start at `verdict.py` for the rule, and at `prover.py` for
the experiments that it rests on.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graphcoder.config.options import Options
    from graphcoder.events import Result


def verify(
    base: str | None = None,
    options: "Options | None" = None,
    *,
    refactor: bool = False,
    accept_tests: Sequence[str] = (),
) -> "Result":
    """Judge a repository's working files against `base`, as `graphcoder verify` does.

    Of the options, `workspace`, `checks`, `sandbox`, `yes` and `config` count. Raises UsageError if
    there is no repository or no such base.
    """
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    from graphcoder.config.options import Options
    from graphcoder.verify.findings import Excuses
    from graphcoder.verify.runner import verify_change

    tests = [accept_tests] if isinstance(accept_tests, str) else list(accept_tests)
    work = verify_change(base, options or Options(), Excuses(refactor=refactor, tests=tests))
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.run(work)
    with ThreadPoolExecutor(1) as beside_the_loop:
        return beside_the_loop.submit(asyncio.run, work).result()
