"""The public repositories whose history is used, and how each one is set up and tested."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

COMMITS = Path(__file__).with_name("commits.json")
COVERAGE_FILE = ".measured/coverage-final.json"

_TEST = re.compile(r"tests?/")
_NPM_INSTALL = "npm install --no-package-lock --ignore-scripts --legacy-peer-deps --no-audit"


@dataclass(frozen=True)
class Repository:
    name: str
    wanted: int
    """How many fixes to take. A slow suite gives fewer."""
    source: str
    """The folder of the code."""
    install: str
    suite: str
    coverage: str
    """Runs the suite and writes COVERAGE_FILE, in coverage.py's format or Istanbul's."""
    is_detected: bool = True
    """If not, verify is told the suite with --check."""

    @property
    def short_name(self):
        return self.name.split("/")[1]

    def is_source(self, path):
        return path.startswith(f"{self.source}/") and path.endswith((".py", ".js", ".ts"))

    def is_test(self, path):
        return bool(_TEST.match(path))


def _python(name, wanted, source, packages="", options=""):
    coverage, data = ".venv/bin/python -m coverage", "--data-file=.measured/data"
    return Repository(
        name,
        wanted,
        source,
        install="uv venv --clear --python 3.11 .venv && "
        f"uv pip install --python .venv -e . pytest==8.4.2 coverage {packages}",
        suite=f".venv/bin/python -m pytest -q {options}".strip(),
        coverage=f"{coverage} run --rcfile=/dev/null {data} --source={source} -m pytest {options}"
        f"; {coverage} json --rcfile=/dev/null {data} -o {COVERAGE_FILE}",
        is_detected=not options,
    )


# The slowest come first, so that the jobs end together.
REPOSITORIES = [
    _python("andialbrecht/sqlparse", 30, "sqlparse"),
    Repository(
        "unjs/ufo",
        12,
        "src",
        _NPM_INSTALL,
        # Its test script needs pnpm.
        suite="npx vitest run",
        coverage="npx vitest run --coverage --coverage.reporter=json"
        " --coverage.reportsDirectory=.measured --coverage.reportOnFailure",
        is_detected=False,
    ),
    # That file needs a submodule.
    _python("python-poetry/tomlkit", 14, "tomlkit", "pyyaml", "--ignore=tests/test_toml_tests.py"),
    Repository(
        "micromatch/picomatch",
        10,
        "lib",
        _NPM_INSTALL,
        suite="npm test",
        coverage="npx nyc --reporter=json --report-dir=.measured --temp-dir=.measured/raw mocha",
    ),
    _python("pallets/click", 6, "src/click"),
    _python("tkem/cachetools", 14, "src/cachetools"),
]


def chosen_commits():
    """Return the hashes of each repository's fixes, newest first."""
    return json.loads(COMMITS.read_text()) if COMMITS.exists() else {}
