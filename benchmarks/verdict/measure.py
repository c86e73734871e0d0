"""Runs `graphcoder verify` on a fix and on the changes derived from it."""

import json

from benchmarks.verdict.derive import BAD_KINDS, WRONG_KINDS, Derivation

KINDS = ("real", *BAD_KINDS, *WRONG_KINDS)


def measure(fix, kinds, done=()):
    """Yield a result for each of the fix's cases, but for those whose commit and kind are done."""
    derivation, checkout = Derivation(fix), fix.checkout
    about = {"repository": checkout.repository.name, "commit": fix.commit}
    if "real" in kinds and (fix.commit, "real") not in done:
        facts = {name: derivation.facts[name] for name in ("changes_expectation", "fails_before")}
        # verify goes first, so it is the plain run that finds the caches warm.
        verdict, plain = _verdict(fix, fix.change), checkout.run_suite()
        suite = {"suite_passes": plain.passed, "suite_seconds": round(plain.seconds, 2)}
        yield {**about, "kind": "real", **facts, **suite, **verdict}
    for kind, case in derivation.cases(kinds):
        if (fix.commit, kind) not in done:
            verdict = _verdict(fix, case.pop("change"))
            yield {**about, "kind": kind, **case, **verdict}


def _verdict(fix, change):
    fix.checkout.lay_out(fix.parent, change)
    run = fix.checkout.verify()
    try:
        result = json.loads(run.stdout)
        reasons = result["evidence"]["reasons"]
    except (ValueError, KeyError, TypeError):
        result, reasons = {}, [f"No verdict: {run.stderr.strip()[-300:]}"]
    return {
        "verified": result.get("verified", False),
        "exit_code": run.exit_code,
        "reasons": reasons,
        "checks": [check["command"] for check in result.get("checks", ())],
        "seconds": round(run.seconds, 2),
    }
