"""The one rule that says whether a change is verified. It reads nothing but its arguments."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from graphcoder.events import Check, Evidence, Hunk, Review
from graphcoder.text import listing
from graphcoder.verify.findings import CheckRun, Excuses, Findings, is_usable
from graphcoder.verify.summary import LACKS, place_of

Outcome = Literal["verified", "nothing_to_prove", "unproved", "inconclusive", "failed"]

_REVIEWS: dict[Review, str] = {
    "changes_requested": "The reviewer asks for changes.",
    "not_done": "The reviewer gave no verdict.",
    "skipped": "The change was not reviewed.",
}
_WEAKENED = {
    "removed": "no longer runs",
    "skipped": "is now skipped",
    "changed": "fails as it was written before",
    "asks less": "now asks less",
    "swallows": "ignores the failure of an assertion",
}
_NOTHING_TO_PROVE = "No code has changed, so there is nothing to prove."


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    evidence: Evidence

    @property
    def verified(self) -> bool:
        return self.outcome == "verified"


def give_verdict(
    checks: Sequence[CheckRun],
    findings: Findings | None,
    excuses: Excuses,
    review: Review | None = None,
    doubts: Sequence[str] = (),
) -> Verdict:
    """Weigh all that is known of a change. `review` is None if the review is off.

    `doubts` are reasons why the findings may not be true of the final files.
    """
    failed = [f"`{check['command']}` fails." for check in checks if check["outcome"] == "failed"]
    unable = [_unable(check) for check in checks if check["outcome"] == "inconclusive"]
    if findings is None:
        reasons = (*failed, *unable, *doubts) or ("The change has not been checked.",)
        outcome: Outcome = "failed" if failed else "inconclusive" if unable else "unproved"
        return Verdict(outcome, Evidence(reasons=reasons))

    weakened = {
        name: how
        for name, how in findings["weakened"].items()
        if not any(is_named(name, accepted) for accepted in excuses.get("tests", []))
    }
    is_refactor = excuses.get("refactor", False)
    if findings["old_failures"] and not _others_speak_for_it(findings, is_refactor):
        names = listing(findings["old_failures"])
        unable.append(f"No other test speaks for the change, so old failures count: {names}.")
    missing = [
        *(f"{name} {_WEAKENED[how]}." for name, how in weakened.items()),
        *(_missing_proof(checks, findings, is_refactor) if findings["has_code"] else ()),
    ]
    unreviewed = [_REVIEWS[review]] if review in _REVIEWS and findings["has_code"] else []
    reasons = (*failed, *unable, *missing, *findings["gaps"], *doubts, *unreviewed)

    outcome = "failed" if failed else "inconclusive" if unable else "unproved"
    if not reasons and findings["has_code"]:
        outcome = "verified"
    elif not reasons:
        outcome, reasons = "nothing_to_prove", (_NOTHING_TO_PROVE,)
    evidence = Evidence(
        tests_run=findings["tests_run"],
        fail_without=tuple(findings["fail_without"]),
        weakened=tuple(weakened),
        accepted=tuple(name for name in findings["weakened"] if name not in weakened),
        old_failures=tuple(findings["old_failures"]),
        hunks=tuple(Hunk(**hunk) for hunk in findings["hunks"]),
        reasons=reasons,
    )
    return Verdict(outcome, evidence)


def is_named(test: str, name: str) -> bool:
    """Return whether `name` is the test, or its file, class or function."""
    pattern = rf"(^|::|/| > ){re.escape(name)}($|::|\[| > |/)"
    return bool(name) and re.search(pattern, test) is not None


def check_fields(checks: Sequence[CheckRun]) -> dict[str, Any]:
    """Return the fields of a Result that describe its checks."""
    ran = [check for check in checks if check["outcome"] != "not_run"]
    return {
        "checks": tuple(Check(command=c["command"], passed=c["outcome"] == "passed") for c in ran),
        "failed_before": tuple(c["command"] for c in ran if c["outcome"] == "failed_before"),
    }


def _unable(check: CheckRun) -> str:
    return f"`{check['command']}` cannot judge the change: {check.get('news', '')}."


def _others_speak_for_it(findings: Findings, is_refactor: bool) -> bool:
    """Return whether passing tests say enough of the change to excuse the old failures."""
    if findings["fail_without"]:
        return True
    is_all_run = all(hunk["state"] not in LACKS for hunk in findings["hunks"])
    return is_all_run and (is_refactor or not findings["about_the_change"])


def _missing_proof(
    checks: Sequence[CheckRun], findings: Findings, is_refactor: bool
) -> Iterator[str]:
    for check in checks:
        if check["outcome"] == "not_run":
            yield f"`{check['command']}` checked nothing: {check.get('news')}."
    if not any(map(is_usable, checks)):
        yield from () if checks else ["No check ran."]
        return
    states = [hunk["state"] for hunk in findings["hunks"]]
    if not (is_refactor or findings["gaps"]):
        if not findings["fail_without"]:
            yield "No test fails without the change."
        elif "exercised" in states and not ("proved" in states or findings["deletes_code"]):
            yield "The tests that fail without the change do not run it."
    for hunk in findings["hunks"]:
        if words := LACKS.get(hunk["state"]):
            yield f"{words} {place_of(Hunk(**hunk))}."
