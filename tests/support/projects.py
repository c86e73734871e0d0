"""Small projects with a bug, and their tests. unittest starts in a fraction of pytest's time."""

import json

BUGGY = "def add(a, b):\n    return a - b\n\n\ndef double(a):\n    return 2 * a\n"
FIXED = BUGGY.replace("a - b", "a + b")
WRONG = BUGGY.replace("a - b", "a * b")
DOUBLE = "self.assertEqual(calc.double(2), 4)"
ADD = "self.assertEqual(calc.add(2, 3), 5)"
UNITTEST = "python3 -m unittest discover"


def suite(**tests):
    methods = "".join(
        f"\n    def test_{name}(self):\n        {body}\n" for name, body in tests.items()
    )
    return f"import unittest\n\nimport calc\n\n\nclass T(unittest.TestCase):{methods}"


GREEN = {"calc.py": BUGGY, "test_calc.py": suite(double=DOUBLE)}
RED = {"calc.py": BUGGY, "test_calc.py": suite(double=DOUBLE, add=ADD)}


def package(test, **more):
    return json.dumps({"name": "p", "version": "1.0.0", "scripts": {"test": test}, **more})


def states(evidence):
    """Each hunk of code by its file and first line."""
    hunks = (hunk for hunk in evidence.hunks if hunk.state != "exempt")
    return {f"{hunk.file}:{hunk.start}": hunk.state for hunk in hunks}
