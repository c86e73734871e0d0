"""Gets each test's result out of any command that runs tests, through its environment alone."""

from graphcoder.verify.reports.reporters import Reporters
from graphcoder.verify.reports.results import Focus, TestResult

__all__ = ["Focus", "Reporters", "TestResult"]
