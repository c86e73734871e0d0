import json
import shutil

import pytest

from tests.support.programs import NODE_MODULES, needs, needs_node_package

pytestmark = needs("node")

SUITE = """
    describe('sum', () => {
      it('adds (a + b)', () => {})
      it('carries', () => { throw new TypeError('1 is not 2') })
      it.skip('later', () => {})
    })
"""
OUTCOMES = {
    "a.test.js::sum > adds (a + b)": "passed",
    "a.test.js::sum > carries": "failed",
    "a.test.js::sum > later": "skipped",
}
BROKEN = "require('fs').writeFileSync('started', ''); throw new Error('no config')"
NODE = {"a.test.js": "const { describe, it } = require('node:test')\n" + SUITE}


def package(project, script, **settings):
    project.write({"package.json": json.dumps({"scripts": {"test": script}, **settings})})
    (project.root / "node_modules").mkdir()
    for name in ("tap", "tape"):
        (project.root / "node_modules" / name).symlink_to(NODE_MODULES / name)


@pytest.mark.parametrize(
    "command",
    [
        pytest.param("npm test", marks=needs("npm")),
        "NODE_OPTIONS=--no-warnings node --test-reporter spec --test --watch",
        "node --test --test-reporter=dot --test-reporter-destination=own.txt",
        pytest.param(
            "NODE_OPTIONS=--experimental-vm-modules jest --watchAll --bail -i '/[ab].test'",
            marks=needs_node_package("jest"),
        ),
        pytest.param(
            "vitest --globals --watch --bail=1 a.test b.test", marks=needs_node_package("vitest")
        ),
    ],
)
def test_a_runner_reports_each_test_and_the_files_that_do_not_load(project, command):
    package(project, "node --test")
    is_node = "jest" not in command and "vitest" not in command
    project.write(NODE if is_node else {"a.test.js": SUITE})
    project.write({"b.test.js": BROKEN, "empty.test.js": ""})
    run = project.run(command)
    assert (run.code, run.outcomes) == (1, OUTCOMES | {"b.test.js": "unloaded"})
    failed = run["a.test.js::sum > carries"]
    assert (failed.file, failed.name) == ("a.test.js", "carries")
    assert failed.message == "TypeError: 1 is not 2"
    assert run["b.test.js"].message.endswith("no config")


@pytest.mark.parametrize(
    "command",
    [
        pytest.param("jest", marks=needs_node_package("jest")),
        pytest.param("vitest run && ls own.xml", marks=needs_node_package("vitest")),
    ],
)
def test_jest_and_vitest_keep_to_the_focus_and_to_the_projects_settings(project, command):
    threshold = {"collectCoverage": True, "coverageThreshold": {"absent.js": {"lines": 100}}}
    settings = {"test": {"globals": True, "reporters": [["junit", {"outputFile": "own.xml"}]]}}
    project.write(
        {
            "web/package.json": json.dumps({"jest": threshold}),
            "web/vitest.config.mjs": f"export default {json.dumps(settings)}",
            "web/a.test.js": SUITE,
            "web/b.test.js": BROKEN,
        }
    )
    run = project.run(f"cd web && {command}", files=("web/a.test.js",), names=("adds (a + b)",))
    assert (run.code, run.outcomes) == (0, {"web/a.test.js::sum > adds (a + b)": "passed"})
    assert not (project.root / "web/started").exists()
    run = project.run(f"cd web && {command}", files=("test_other.py",))
    assert (run.code, run.results) == (0, []), run.output


def test_node_runs_only_the_files_in_focus(project):
    project.write(NODE | {"b.test.js": BROKEN})
    assert project.run("node --test", files=("a.test.js",)).outcomes == OUTCOMES
    assert not (project.root / "started").exists()


def test_node_test_without_its_runner_or_without_the_shim(project):
    project.write(NODE | {"empty.test.js": ""})
    assert project.run("node a.test.js").outcomes == OUTCOMES
    run = project.run(f"{shutil.which('node')} --test --test-reporter=tap")
    assert run.outcomes == {id.partition("::")[2]: outcome for id, outcome in OUTCOMES.items()}


def test_other_uses_of_node_are_left_alone(project):
    project.write({"tool.js": "console.log(process.execArgv, process.argv.slice(2))"})
    permission = "$(node --help | grep -oE -m1 -e '--(experimental-)?permission ')"
    run = project.run(f"node tool.js --test --watch && node {permission} -p 6*7")
    assert (run.code, run.results) == (0, None)
    assert run.output.startswith("[] [ '--test', '--watch' ]\n42")


@needs_node_package("mocha")
def test_mocha_is_counted_once_though_it_prints_tap(project):
    project.write({"a.test.js": SUITE})
    run = project.run("mocha --reporter tap a.test.js")
    assert (run.code, run.outcomes) == (1, OUTCOMES)


TAP = """
    const t = require('tap')
    t.test('sum #1', t => {
      t.equal(1, 1)
      t.test('carries', async t => t.equal('a', 'b'))
      t.end()
    })
    t.test('adds', async t => t.ok(true))
    t.test('later')
"""


@needs_node_package("tap")
def test_tap_reports_subtests_and_not_assertions(project):
    package(project, "tap")
    project.write({"test/a.js": TAP, "test/b.js": BROKEN, "test/c.js": "require('tap').pass()"})
    run = project.run("tap -j2 --bail")
    assert (run.code, run.outcomes) == (
        1,
        {
            "test/a.js::sum #1": "failed",
            "test/a.js::sum #1 > carries": "failed",
            "test/a.js::adds": "passed",
            "test/a.js::later": "skipped",
            "test/b.js": "unloaded",
            "test/c.js": "passed",
        },
    )
    message = run["test/a.js::sum #1 > carries"].message
    assert message.startswith("should be equal")
    assert message.endswith("-b\n  +a")


@needs_node_package("tap")
@needs_node_package("tape")
def test_a_focused_tap_needs_no_coverage_and_adds_up_with_tape(project):
    package(project, "tap", tap={"check-coverage": True})
    tape = """
        const test = require('tape')
        test('good', t => { t.ok(true); t.ok(true); t.end() })
        test('bad', t => { t.ok(true); t.equal(1, 2); t.end() })
    """
    project.write({"test/b.js": BROKEN, "test/c.js": "require('tap').pass()", "tape.js": tape})
    run = project.run("tap && node tape.js", files=("test/c.js",))
    assert run.outcomes == {"test/c.js": "passed", "good": "passed", "bad": "failed"}
    assert run["bad"].message == "should be strictly equal\nexpected: 2\nactual:   1"
    assert not (project.root / "started").exists()
