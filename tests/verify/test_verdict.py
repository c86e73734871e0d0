"""The rule itself: each condition withholds `verified` alone, and no excuse covers another."""

import itertools

import pytest

from graphcoder.verify.verdict import give_verdict, is_named

PASSED = {"command": "test", "outcome": "passed"}
PROVED = {
    "has_code": True,
    "deletes_code": False,
    "tests_run": 2,
    "fail_without": ["t::new"],
    "weakened": {},
    "hunks": [{"file": "a.py", "start": 1, "end": 2, "state": "proved"}],
    "old_failures": [],
    "about_the_change": [],
    "gaps": [],
}
SOUND = {"checks": [PASSED], "findings": PROVED, "review": "approved", "doubts": []}


def with_hunk(state):
    return {
        "findings": PROVED | {"hunks": [*PROVED["hunks"], PROVED["hunks"][0] | {"state": state}]}
    }


FAULTS = [
    {"checks": []},
    *({"checks": [PASSED, PASSED | {"outcome": one}]} for one in ("failed", "inconclusive")),
    {"checks": [PASSED, PASSED | {"outcome": "not_run", "news": "it was not approved"}]},
    {"findings": None},
    {"findings": PROVED | {"weakened": {"t::old": "skipped"}}},
    {"findings": PROVED | {"gaps": ["Out of time."]}},
    with_hunk("untested"),
    with_hunk("unjudged"),
    *({"review": one} for one in ("changes_requested", "not_done", "skipped")),
    {"doubts": ["Files changed."]},
]


@pytest.mark.parametrize("review", ["approved", None])
def test_sound_work_is_verified(review):
    verdict = give_verdict(excuses={}, **SOUND | {"review": review})
    assert (verdict.verified, verdict.evidence.reasons) == (True, ())


def test_no_fault_is_excused_by_another_or_by_a_refactor():
    for one, other in itertools.product(FAULTS, repeat=2):
        verdict = give_verdict(
            excuses={"refactor": True, "tests": ["new", ""]}, **SOUND | one | other
        )
        assert not verdict.verified and verdict.evidence.reasons, (one, other)


@pytest.mark.parametrize(
    ("name", "matches"),
    [
        *((name, True) for name in ("tests/test_a.py", "test_a.py", "T", "T::test_b", "test_b")),
        *((name, False) for name in ("", "test", "b", "test_b2", "a.py", ".*", "py")),
    ],
)
def test_a_test_is_accepted_by_a_whole_part_of_its_name(name, matches):
    assert is_named("tests/test_a.py::T::test_b[1]", name) == matches
