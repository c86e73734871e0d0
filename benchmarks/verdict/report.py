"""Turns results into Markdown tables."""

from statistics import median

from benchmarks.verdict.derive import BAD_KINDS, WRONG_KINDS

_RULES = ("Cases", "Verified", "The suite passes")
_LONGEST_REASONS = 300


def report(results):
    real = _of(results, "real")
    plain = [result for result in real if not result["changes_expectation"]]
    apart = [result for result in real if result["changes_expectation"]]
    bad = _of(results, *BAD_KINDS)
    groups = {
        "Real fixes that change no old expectation": plain,
        "Of those, the ones with a test that fails on the parent": [
            result for result in plain if result["fails_before"]
        ],
        "Real fixes that change one": apart,
        **{title: _of(results, kind) for kind, title in BAD_KINDS.items()},
        "**All bad changes**": bad,
        **{title: _of(results, kind) for kind, title in WRONG_KINDS.items()},
    }
    names = sorted({result["repository"] for result in real})
    repositories = {name: [r for r in real if r["repository"] == name] for name in names}
    tables = [
        _table(("Change", *_RULES), [(title, *_counts(g)) for title, g in groups.items() if g]),
        _table(
            ("Repository", "Fixes", "Change no expectation", "Verified", "Suite, s", "Cost"),
            [_repository(name, g) for name, g in (repositories | {"**All**": real}).items() if g],
        ),
        _table(
            ("Real fix that is not verified", "Its tests fail before", "Reasons"),
            [
                (_name(result), "yes" if result["fails_before"] else "no", _reasons(result))
                for result in plain
                if not result["verified"]
            ],
        ),
        _table(
            ("Bad change that is verified", "Kind", "Edit"),
            [(_name(r), r["kind"], r["note"]) for r in bad if r["verified"]],
        ),
        _table(
            ("Case with no verdict", "Kind", "Exit code"),
            [(_name(r), r["kind"], r["exit_code"]) for r in results if not r["checks"]],
        ),
    ]
    return "\n\n".join(filter(None, tables)) or "There are no results yet."


def _of(results, *kinds):
    return [result for result in results if result["kind"] in kinds]


def _counts(results):
    return len(results), _share(results, "verified"), _share(results, "suite_passes")


def _repository(name, results):
    """The cost is the median of verify's time over that of a plain run of the suite."""
    plain = [result for result in results if not result["changes_expectation"]]
    seconds = median(result["suite_seconds"] for result in results)
    cost = median(result["seconds"] / result["suite_seconds"] for result in results)
    verified = _share(plain, "verified")
    return name, len(results), len(plain), verified, f"{seconds:.1f}", f"{cost:.2f}"


def _share(results, field):
    count = sum(result[field] for result in results)
    return f"{count} ({count / len(results):.0%})" if results else "0"


def _name(result):
    return f"{result['repository']} {result['commit'][:8]}"


def _reasons(result):
    text = " ".join(result["reasons"])
    return text if len(text) <= _LONGEST_REASONS else f"{text[:_LONGEST_REASONS]}…"


def _table(head, rows):
    lines = [head, ["---"] * len(head), *rows] if rows else []
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(value):
    return " ".join(str(value).split()).replace("|", r"\|")
