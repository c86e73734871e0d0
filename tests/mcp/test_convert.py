import re

import pytest

from graphcoder.tools.mcp import convert
from graphcoder.tools.mcp.convert import portable_schema, restore_value

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
TREE = {"properties": {"a.b": TEXT, "kids": {"type": "array", "items": {"$ref": "#/$defs/Tree"}}}}


def assert_strict(schema):
    assert schema.keys() <= {"type", "description", "enum", "required", "properties", "items"}
    assert schema["type"] in ("string", "integer", "number", "boolean", "array", "object")
    assert all(isinstance(choice, str) and choice for choice in schema.get("enum", []))
    if schema["type"] == "array":
        assert_strict(schema["items"])
    if schema["type"] == "object":
        assert schema["properties"]
        assert set(schema.get("required", [])) <= schema["properties"].keys()
        for name, part in schema["properties"].items():
            assert re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", name)
            assert_strict(part)


@pytest.mark.parametrize(
    ("schema", "kind", "sent", "received"),
    [
        ({"anyOf": [NUMBER, {"type": "null"}]}, "integer", 1, 1),
        ({"type": ["string", "null"], "format": "uri"}, "string", "1", "1"),
        ({"type": ["string", "array"]}, "string", '["a"]', ["a"]),
        ({"type": ["string", "array"]}, "string", "12", "12"),
        ({"enum": [1, 2]}, "integer", 2, 2),
        ({"enum": ["", "a"]}, "string", "", ""),
        ({"oneOf": [{"const": "a"}, {"const": "b"}]}, "string", "b", "b"),
        ({"type": "object", "additionalProperties": TEXT}, "string", '{"a": "b"}', {"a": "b"}),
        ({"type": "object"}, "string", {"a": 1}, {"a": 1}),
        ({"type": "array", "prefixItems": [TEXT, NUMBER]}, "string", '["a", 1]', ["a", 1]),
        (True, "string", "not JSON", "not JSON"),
        ({"$ref": "other.json#/x"}, "string", "[1]", [1]),
        ({"$ref": "#/properties/x"}, "string", "1", 1),
        ({"allOf": [TREE, {"required": ["a.b", "gone"]}]}, "object", {"a_b": "c"}, {"a.b": "c"}),
        (
            {"$ref": "#/$defs/Tree"},
            "object",
            {"a_b": "c", "kids": ['{"a.b": "d"}']},
            {"a.b": "c", "kids": [{"a.b": "d"}]},
        ),
    ],
)
def test_any_schema_becomes_strict_and_its_values_find_their_way_back(schema, kind, sent, received):
    plain, way = portable_schema({"properties": {"x": schema}, "$defs": {"Tree": TREE}})
    assert_strict(plain)
    assert plain["properties"]["x"]["type"] == kind
    assert restore_value({"x": sent}, way) == {"x": received}


def test_a_choice_at_the_root_becomes_one_object():
    forms = [
        {"properties": {"by": {"const": key}, key: TEXT}, "required": ["by", key]}
        for key in ("id", "name")
    ]
    plain, _ = portable_schema({"oneOf": forms})
    by = {"type": "string", "enum": ["id", "name"]}
    assert plain["properties"] == {"by": by, "id": TEXT, "name": TEXT}
    assert plain["required"] == ["by"]


def test_references_that_multiply_are_cut_short():
    levels = {
        f"L{n}": {"properties": {key: {"$ref": f"#/$defs/L{n + 1}"} for key in "abcdefghij"}}
        for n in range(30)
    }
    plain, _ = portable_schema({"$ref": "#/$defs/L0", "$defs": levels})
    assert_strict(plain)
    assert len(str(plain)) < 500_000


def test_property_names_stay_apart():
    given = ["a-b", "a.b", "a_b", "", "1st", "y" * 80]
    plain, way = portable_schema({"properties": dict.fromkeys(given, TEXT), "required": given})
    assert_strict(plain)
    assert list(restore_value(dict.fromkeys(plain["required"], ""), way)) == given


def test_no_server_falls_under_the_rules_for_another():
    labels = convert.safe_server_names(["a", "a__b", "a_", "a.b", "127.0.0.1"])
    assert len(set(labels.values())) == 5
    assert (labels["a"], labels["127.0.0.1"]) == ("a", "127_0_0_1")
    assert not any("__" in f"{label}_" for label in labels.values())
