"""Replies under a schema, and what a request's schema offers."""

import json

from tests.support.provider import say


def step(name, /, **arguments):
    return say(json.dumps({"thought": "Hm.", "name": name, "arguments": arguments}))


def offered(request):
    options = request.body["response_format"]["json_schema"]["schema"]["anyOf"]
    steps = (option["properties"] for option in options)
    return {each["name"]["const"]: each["arguments"]["properties"] for each in steps}
