"""System programs that some tests need."""

import os
import shutil

import pytest


def needs(program):
    """Skip a test where `program` is missing. CI installs them all, so there it fails instead."""
    missing = shutil.which(program) is None and not os.environ.get("CI")
    return pytest.mark.skipif(missing, reason=f"{program} is not installed")
