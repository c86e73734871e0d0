import os

import pytest


def test_the_users_variables_are_added_to(project):
    usual = {"PYTHONPATH": "src", "NODE_OPTIONS": "--no-warnings", "PYTEST_ADDOPTS": "-q"}
    environment = project.reporters.environment(usual | {"PATH": "/nowhere", "CI": "0"})
    assert all(value in environment[name] for name, value in usual.items())
    assert (environment["PATH"], environment["CI"]) == ("/nowhere", "0")
    assert project.reporters.environment({})["CI"] == "true"


def test_a_project_with_its_own_xml_report_keeps_it(project):
    project.write({"pytest.ini": "[pytest]\naddopts = --junitxml=own.xml"})
    assert project.reporters.environment({})["PYTEST_ADDOPTS"] == ""


def test_a_script_that_prints_tap_is_read_and_duplicates_are_counted(project):
    run = project.run(r"printf '1..3\nok 1 a\nnot ok 2 a\nnot ok 3 - b # TODO\nok 1 c\n1..1\n'")
    assert run.outcomes == {"a": "passed", "a[2]": "failed", "b": "skipped", "c": "passed"}


@pytest.mark.parametrize("output", ["", "ok\nall good", "TAP version 13\nok 1 a", "1..2\nok 1"])
def test_output_that_is_no_whole_report_gives_nothing(project, output):
    project.reporters.install()
    assert project.reporters.read(output) is None


@pytest.mark.parametrize("name", ["1.json", "pytest.xml"])
@pytest.mark.parametrize(
    "text", ["", "[]", '{"tests": [{}]}', "<testsuite", "[" * 100_000], ids=len
)
def test_a_damaged_report_counts_as_none_until_the_next_install(project, name, text):
    project.reporters.install()
    (project.reporters.folder / "reports" / name).write_text(text)
    assert project.reporters.read("1..0") is None
    project.reporters.install()
    assert project.reporters.read("1..0") == []


def test_a_pipe_among_the_reports_is_not_waited_for(project):
    project.reporters.install()
    os.mkfifo(project.reporters.folder / "reports" / "1.json")
    assert project.reporters.read("") is None
