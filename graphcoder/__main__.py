import os
import sys

# `python -m` puts the current folder first, where a project's csv.py would pass for Python's own.
if sys.path[:1] == [os.getcwd()]:  # noqa: PTH109 (pathlib may be shadowed too)
    del sys.path[0]

from graphcoder.cli.main import main

main()
