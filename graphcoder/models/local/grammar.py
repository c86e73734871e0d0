"""Turns a JSON schema into a llama.cpp grammar.

llama-cpp-python's converter lets raw line breaks into strings, and breaks on a backslash in a
constant. This one also fixes the spacing to that of `json.dumps`, so that a reply comes back in
the next request as it was written, and need not be evaluated again.
"""

import json
import re
from typing import Any

_RULES = r"""
char ::= [^"\\\x00-\x1F] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4})
loose ::= char | "\\" [dDsSwWAZ.(){}*+?|$^\x5B\x5D-]
string ::= "\"" loose* "\""
integer ::= "-"? ("0" | [1-9] [0-9]{0,15})
number ::= integer ("." [0-9]{1,16})? ([eE] [-+]? [0-9]{1,2})?
boolean ::= "true" | "false"
null ::= "null"
array ::= "[" (value (", " value)*)? "]"
object ::= "{" (string ": " value (", " string ": " value)*)? "}"
value ::= string | number | boolean | null | array | object
"""
_TYPES = ("string", "integer", "number", "boolean", "null", "array", "object")
_ESCAPE = re.compile(r"\\(.?)")
# llama.cpp refuses a longer repetition.
_LONGEST_BOUND = 1000


def grammar_of(schema: dict[str, Any]) -> str:
    """Return the grammar of a schema. Unknown keywords constrain nothing."""
    return f"root ::= {_rule(schema)}{_RULES}"


def as_json(text: str) -> str:
    r"""Double the backslashes that JSON does not allow, such as that of a pattern's `\d`.

    The grammar permits those, because a model that is refused them writes nonsense.
    A last backslash is held back, so the result for a longer text begins with this one.
    """
    return _ESCAPE.sub(lambda found: _escape(found[1]), text)


def _escape(letter: str) -> str:
    return letter and ("\\" if letter in '"\\/bfnrtu' else "\\\\") + letter


def _rule(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "value"
    if "const" in schema:
        return _constant(schema["const"])
    if schema.get("enum"):
        return _either([_constant(value) for value in schema["enum"]])
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return _either([_rule(option) for option in options])
    if schema.get("properties"):
        return _object(schema["properties"], schema.get("required", ()))
    kind = schema.get("type")
    if kind == "array" and "items" in schema:
        item = _rule(schema["items"])
        return f'"[" ({item} (", " {item})*)? "]"'
    if kind == "string" and ("minLength" in schema or "maxLength" in schema):
        longest = schema.get("maxLength", _LONGEST_BOUND + 1)
        least = min(schema.get("minLength", 0), 1)
        most = longest if longest <= _LONGEST_BOUND else ""
        return rf'"\"" char{{{least},{most}}} "\""'
    return str(kind) if kind in _TYPES else "value"


def _object(properties: dict[str, Any], required: Any) -> str:
    """Return the rule of an object, whose required properties come first."""
    pairs = {name: f'{_constant(name)} ": " {_rule(part)}' for name, part in properties.items()}
    musts = [pair for name, pair in pairs.items() if name in required]
    mays = [pair for name, pair in pairs.items() if name not in required]
    if musts:
        inside = ' ", " '.join(musts) + _any_of(mays)
    else:
        inside = _either([pair + _any_of(mays[at + 1 :]) for at, pair in enumerate(mays)]) + "?"
    return f'"{{" {inside} "}}"'


def _any_of(pairs: list[str]) -> str:
    return "".join(f' (", " {pair})?' for pair in pairs)


def _either(rules: list[str]) -> str:
    return f"({' | '.join(rules)})"


def _constant(value: Any) -> str:
    written = json.dumps(value, ensure_ascii=False)
    return '"' + written.replace("\\", "\\\\").replace('"', '\\"') + '"'
