"""Measures `graphcoder verify` on real bug fixes, and on bad changes derived from them.

    uv run python -m benchmarks.verdict [--clones DIR] [--kind KIND] [--repository NAME]
    uv run python -m benchmarks.verdict --report

Needs git, uv, Node 20.19 or later, and the package registries. It runs other people's tests.
A rerun carries on. To measure a new verify, name a new --results file: the clones, environments
and derived changes in the cache are used again. The last case that ran stays laid out in
CACHE/checkouts. Beside each figure is the plain rule that the suite exits with 0.
"""

import argparse
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from platformdirs import user_cache_path

from benchmarks.verdict.checkout import Checkout
from benchmarks.verdict.history import Fix, choose
from benchmarks.verdict.measure import KINDS, measure
from benchmarks.verdict.report import report
from benchmarks.verdict.repositories import COMMITS, REPOSITORIES, chosen_commits


class Results:
    """A JSONL file that the jobs add to."""

    def __init__(self, file):
        self._file = file
        self._lock = threading.Lock()

    def read(self):
        lines = self._file.read_text().splitlines() if self._file.exists() else []
        return [json.loads(line) for line in lines]

    def add(self, result):
        with self._lock, self._file.open("a") as file:
            print(json.dumps(result), file=file)
            verdict = "verified" if result["verified"] else f"exit {result['exit_code']}"
            print(result["repository"], result["commit"][:8], result["kind"], verdict, flush=True)


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, names = parser.add_argument, [repository.short_name for repository in REPOSITORIES]
    cache = user_cache_path("graphcoder-verdict")
    add("--clones", type=Path, metavar="DIR", help="clones or mirrors to use in place of GitHub")
    add("--cache", type=Path, default=cache, metavar="DIR", help="default: %(default)s")
    add("--results", type=Path, metavar="FILE", help="default: results.jsonl in the cache")
    add("--repository", action="append", choices=names, help="repeatable; default: all")
    add("--kind", action="append", choices=KINDS, help="repeatable; default: all")
    add("--commit", default="", metavar="HASH", help="only this fix")
    add("--newest", type=int, metavar="N", help="only the N newest fixes of each repository")
    add("--jobs", type=int, default=2, metavar="N", help="repositories at a time; default: 2")
    add("--report", action="store_true", help="print the tables, and run nothing")
    add("--choose", action="store_true", help=f"choose the fixes anew, into {COMMITS.name}")
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error("--jobs must be above 0")
    commits = [commit for commits in chosen_commits().values() for commit in commits]
    if arguments.commit and not any(commit.startswith(arguments.commit) for commit in commits):
        parser.error(f"{arguments.commit} is not in {COMMITS.name}")
    return arguments


def main():
    arguments = parse_arguments()
    cache, commits = arguments.cache.resolve(), chosen_commits()
    cache.mkdir(parents=True, exist_ok=True)
    results = Results(arguments.results or cache / "results.jsonl")
    done = {(result["commit"], result["kind"]) for result in results.read()}

    stopped = threading.Event()

    def set_up(repository):
        checkout = Checkout(repository, cache)
        checkout.set_up(arguments.clones)
        return checkout

    def choose_fixes(repository):
        commits[repository.name] = choose(set_up(repository))

    def measure_fixes(repository):
        for commit in commits[repository.name][: arguments.newest]:
            if commit.startswith(arguments.commit) and not stopped.is_set():
                fix = Fix(set_up(repository), commit)
                for result in measure(fix, arguments.kind or KINDS, done):
                    results.add(result)
                    if stopped.is_set():
                        return

    if not arguments.report:
        names = arguments.repository
        wanted = [each for each in REPOSITORIES if not names or each.short_name in names]
        with ThreadPoolExecutor(arguments.jobs) as jobs:
            try:
                list(jobs.map(choose_fixes if arguments.choose else measure_fixes, wanted))
            finally:
                # After Ctrl-C or an error, each job ends with the case that it is on.
                stopped.set()
    if arguments.choose:
        COMMITS.write_text(json.dumps(commits, indent=2, sort_keys=True) + "\n")
    else:
        print(report(results.read()))


if __name__ == "__main__":
    main()
