"""Replies under a schema, and what a request's schema offers, and code to work on."""

import json

from tests.support.provider import say

SHAPES = "def area(w, h):\n    return w + h\n\n\ndef side(a):\n    return a\n"
LONG = SHAPES + "".join(f"\n\ndef step_{n}(a):\n    return a\n" for n in range(60))


def step(name, /, **arguments):
    return say(json.dumps({"thought": "Hm.", "name": name, "arguments": arguments}))


def offered(request):
    options = request.body["response_format"]["json_schema"]["schema"]["anyOf"]
    steps = (option["properties"] for option in options)
    return {each["name"]["const"]: each["arguments"]["properties"] for each in steps}
