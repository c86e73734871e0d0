"""Writes graphcoder/redaction/rules.json from a release of Betterleaks, which is MIT-licensed.

    git clone --branch v1.7.0 https://github.com/betterleaks/betterleaks
    python scripts/update_secret_rules.py betterleaks/config/betterleaks.toml v1.7.0

Then run `python -m benchmarks.false_alarms`. Only patterns are taken: Betterleaks can also try a
token at its vendor, which graphcoder never does.
"""

import json
import re
import sys
import tomllib
from pathlib import Path
from typing import Any

TARGET = Path(__file__).parent.parent / "graphcoder/redaction/rules.json"
_LEFT_OUT = re.compile(
    # shapes.py has narrower rules for these, which keep the text around the secret.
    r"generic-.*|private-key|curl-.*|gcp-(service-account|application-default-credentials)"
    r"|.*-connection-string|jwt-base64"
    # This takes any commit hash near the vendor's name.
    r"|sourcegraph-access-token"
    # These are not secret.
    r"|.*-(id|pub-key|pub-api-key|public-key)(\.\d+)?"
)
_REPLACEMENTS = {
    # In a program's output, a token may also end at a comma or a bracket.
    r"""(?:\\?['"\x60]|[\s;]|\\[nr]|$)""": r"(?![\w-])",
    r"[\w.-]{0,50}?": "",
    "[:alnum:]": "a-zA-Z0-9",
    r"\z": r"\Z",
}
_PART = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]])*\]|\(\?-?[ims]+\)|.", re.DOTALL)
_ENTROPY = re.compile(r'entropy\(finding\["secret"\]\) <=? ([\d.]+)')
_EXAMPLES = re.compile(r'(?<![!.])(?:filter\.)?matchesAny\(finding\["secret"\], \[(.*?)\]\)', re.S)


def for_python(regex: str) -> str:
    """Translate from RE2, in which a flag holds from where it stands to the end of its group."""
    for old, new in _REPLACEMENTS.items():
        regex = regex.replace(old, new)
    written, flags = "", [[]]
    for part in _PART.findall(regex):
        if re.fullmatch(r"\(\?-?[ims]+\)", part):
            flags[-1].append(f"{part[:-1]}:")
            written += flags[-1][-1]
        elif part == "|":
            written += ")" * len(flags[-1]) + "|" + "".join(flags[-1])
        elif part == ")":
            written += ")" * len(flags.pop()) + ")"
        else:
            written += part
            flags += [[]] if part == "(" else []
    return re.compile(written + ")" * len(flags[0])).pattern


def converted(rule: dict[str, Any]) -> dict[str, Any]:
    kept = {"id": rule["id"], "regex": for_python(rule["regex"]), "keywords": rule["keywords"]}
    if entropy := _ENTROPY.search(conditions := rule.get("filter", "")):
        kept["entropy"] = float(entropy[1])
    lists = " ".join(_EXAMPLES.findall(conditions))
    # Whole example keys are left behind, so that no scanner takes this project for a leak.
    examples = ["".join(found) for found in re.findall(r'`([^`]*)`|"([^"]*)"', lists)]
    if patterns := [for_python(each) for each in examples if not re.search(r"[\w-]{20}", each)]:
        kept["harmless"] = "|".join(patterns)
    return kept


def main(source: str, version: str) -> None:
    rules = [
        json.dumps(converted(rule))
        for rule in tomllib.loads(Path(source).read_text())["rules"]
        if not ("path" in rule or rule.get("skipReport") or _LEFT_OUT.fullmatch(rule["id"]))
    ]
    origin = json.dumps(f"Betterleaks {version}; see rules.LICENSE")
    TARGET.write_text(f'{{"source": {origin}, "rules": [\n' + ",\n".join(rules) + "\n]}\n")
    print(f"Wrote {len(rules)} rules.")


if __name__ == "__main__":
    main(*sys.argv[1:])
