"""Scores the ranking on labelled queries, and again without each of its signals.

python -m benchmarks.search_quality SETS CORPORA

SETS holds a JSON file for each set. CORPORA holds each set's package, unpacked in a folder named
REGISTRY-NAME-VERSION. docs/search.md describes both.
"""

import argparse
import json
import math
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from graphcoder.search import words
from graphcoder.search.index import Index
from graphcoder.search.ranking import Evidence, Weights, gather, rank_files
from graphcoder.workspace.paths import Workspace
from graphcoder.workspace.walk import Deadline

TUNED_PACKAGES = ("flask", "gin")
"""The weights were chosen on these and on every second ticket. All else was held out."""


@dataclass(frozen=True)
class Case:
    group: str
    query: words.Query
    relevant: set[str]
    evidence: Evidence
    lexical: Evidence
    """What there is before the vectors are built."""


def load(sets: Path, corpora: Path) -> list[Case]:
    cases = []
    for path in sorted(sets.glob("*.json")):
        labelled = json.loads(path.read_text(encoding="utf-8"))
        corpus = labelled["corpus"]
        name = re.sub(r"[^\w.+-]", "_", "{registry}-{name}-{version}".format(**corpus))
        index = Index(Workspace((corpora / name / corpus["root"]).resolve(strict=True)))
        index.build()
        for number, item in enumerate(labelled["queries"]):
            is_ticket = item["category"] == "issue"
            is_tuned = number % 2 == 0 if is_ticket else path.stem in TUNED_PACKAGES
            group = (
                f"{'tickets' if is_ticket else 'packages'}, {'tuned' if is_tuned else 'held out'}"
            )
            query = words.parse(item["query"])
            with index.evidence(query, Deadline()) as (store, evidence, _):
                lexical = gather(store, query, {})
                cases.append(Case(group, query, set(item["relevant"]), evidence, lexical))
    return cases


def ndcg(case: Case, weights: Weights) -> float:
    ranked = rank_files(case.evidence, case.query, weights)[:10]
    gains = [case.evidence.paths[file] in case.relevant for file, _ in ranked]
    return _discounted(gains) / _discounted([True] * min(len(case.relevant), 10))


def variants() -> dict[str, Weights]:
    whole = Weights()
    without = {name: replace(whole, signals={**whole.signals, name: 0}) for name in whole.signals}
    without["kind of file"] = replace(whole, kinds={})
    without["query shape"] = replace(whole, symbol=1)
    return {"all signals": whole} | {f"without {name}": each for name, each in without.items()}


def _discounted(gains: list[bool]) -> float:
    return sum(gain / math.log2(place + 2) for place, gain in enumerate(gains))


def _print_row(label: str, groups: list[list[float]]) -> None:
    print(f"| {label} |", " | ".join(f"{fmean(scores):.3f}" for scores in groups), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path)
    parser.add_argument("corpora", type=Path)
    given = parser.parse_args()
    groups = defaultdict(list)
    for case in load(given.sets, given.corpora):
        groups[case.group].append(case)
    names = sorted(groups)
    print("| NDCG@10 |", " | ".join(f"{name} ({len(groups[name])})" for name in names), "|")
    print("|---" * (len(names) + 1) + "|")
    for label, weights in variants().items():
        _print_row(label, [[ndcg(case, weights) for case in groups[name]] for name in names])
    lexical = [[replace(case, evidence=case.lexical) for case in groups[name]] for name in names]
    _print_row("with no vectors", [[ndcg(case, Weights()) for case in group] for group in lexical])


if __name__ == "__main__":
    main()
