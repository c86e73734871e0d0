"""Tells a project's own code from its tests, prose and data, by path."""

import re
from functools import lru_cache
from typing import Literal

Kind = Literal["code", "test", "prose", "data", "auxiliary"]

_PATTERNS: dict[Kind, re.Pattern[str]] = {
    "data": re.compile(r"\.(csv|tsv|jsonl?|lock|sum|log|map|pot?|snap|svg|xlf)$"),
    "test": re.compile(
        r"(^|/)(tests|__tests__|specs?|testdata|fixtures|test(?=/.*\.(?!py$)\w+$))/"
        r"|(^|/)(test_[^/]*|conftest\.py|tests?\.\w+)$|([._-](tests?|spec)|[a-z]Tests?)\.\w+$"
    ),
    "auxiliary": re.compile(
        r"(^|/)(vendor|third_party|node_modules|examples?|samples?|benches|benchmarks?|dist)/"
    ),
    "prose": re.compile(r"\.(md|mdx|rst|txt|adoc)$|(^|/)[A-Z]+$"),
}


@lru_cache(maxsize=4096)
def kind_of(path: str) -> Kind:
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.search(path)), "code")
