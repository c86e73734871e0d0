"""Replies under a schema, and what a request's schema offers."""

import json

from tests.support.provider import say


def step(name, /, **arguments):
    return say(json.dumps({"thought": "Hm.", "name": name, "arguments": arguments}))


def repair(wrong, fixed):
    return say(json.dumps({"thought": "Hm.", "wrong_line": wrong, "fixed_line": fixed}))


def suspects(request):
    schema = request.body["response_format"]["json_schema"]["schema"]
    return schema["properties"]["wrong_line"]["enum"]


def offered(request):
    options = request.body["response_format"]["json_schema"]["schema"]["anyOf"]
    steps = (option["properties"] for option in options)
    return {each["name"]["const"]: each["arguments"]["properties"] for each in steps}
