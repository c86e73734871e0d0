"""How the loop uses the evidence: what goes back to the model, and what the reviewer may excuse."""

import pytest

from tests.support.agent import APPROVE, REVIEWER
from tests.support.processes import eventually
from tests.support.projects import ADD, BUGGY, DOUBLE, FIXED, GREEN, RED, states, suite
from tests.support.provider import call, say
from tests.support.repositories import fill, git

pytestmark = pytest.mark.usefixtures("users_python")
DONE = say("Done.")


def write(name, content):
    return call("Bash", command=f"cat > {name} <<'END'\n{content}END")


FIX, ADD_TEST = write("calc.py", FIXED), write("test_add.py", suite(add=ADD))


def test_missing_evidence_goes_back_once_and_a_test_supplies_it(agent, provider, project):
    fill(project, GREEN)
    provider.script(FIX, DONE, ADD_TEST, DONE)
    result = agent.run("fix add")
    assert "No test runs calc.py:2." in agent.requests()[2].last
    assert (result.verified, states(result.evidence)) == (True, {"calc.py:2": "proved"})
    assert "test_add fails without this change" in agent.requests(REVIEWER)[0].last


def test_without_it_the_turn_is_done_and_the_diff_says_what_is_unproved(agent, provider, project):
    fill(project, RED)
    provider.script(write("calc.py", FIXED + "\n\ndef half(a):\n    return a / 2\n"), DONE, DONE)
    result = agent.run("fix add")
    assert (result.status, result.verified, result.review) == ("done", False, "approved")
    assert result.evidence.reasons == ("No test runs calc.py:9-10.",)
    assert len(agent.seen("checked")) == 1, "nothing had changed, so nothing ran again"
    assert " @@ 2 proved, 9-10 untested\n" in agent.diff()
    git(project, "apply", "--reverse", input=agent.diff().encode())
    assert (project / "calc.py").read_text() == BUGGY


def test_the_model_may_say_that_it_cannot_be_done(agent, provider):
    provider.script(say("Done."), say("I tried.\n**CANNOT:** the two tests contradict each other."))
    result = agent.run("go", checks=["false"])
    assert (result.status, len(agent.requests())) == ("checks_failed", 2)
    assert "the two tests contradict each other" in result.remedy
    assert "CANNOT:" in agent.requests()[0].system


@pytest.mark.parametrize(
    ("review", "verified"),
    [
        ("REFACTOR: yes\nVERDICT: APPROVE", True),
        ("REFACTOR: no\nVERDICT: APPROVE", False),
        ("It is no pure refactor.\nVERDICT: APPROVE", False),
    ],
)
def test_the_reviewer_may_call_it_a_refactor(agent, provider, project, review, verified):
    fill(project, GREEN)
    provider.script(write("calc.py", BUGGY.replace("2 * a", "a + a")), DONE, DONE)
    provider.when(REVIEWER, say(review))
    assert agent.run("tidy double").verified == verified


@pytest.mark.parametrize(("name", "verified"), [("`test_double`", True), ("everything", False)])
def test_the_reviewer_may_name_an_expectation_as_asked_for(
    agent, provider, project, name, verified
):
    fill(project, GREEN)
    test = write("test_calc.py", suite(double=DOUBLE.replace("4", "6")))
    provider.script(write("calc.py", BUGGY.replace("2 * a", "3 * a")), test, DONE, DONE)
    provider.when(REVIEWER, say(f"ACCEPT: {name}\nVERDICT: APPROVE"))
    result = agent.run("double should triple")
    assert (result.status, result.verified, bool(result.evidence.weakened)) == (
        "done",
        verified,
        not verified,
    )


def test_a_review_without_a_verdict_withholds_it(agent, provider):
    provider.script(write("a.conf", "1\n"), DONE)
    provider.when(REVIEWER, say("Do not merge this."))
    result = agent.run("go", checks=["grep 1 a.conf"])
    assert (result.verified, result.evidence.reasons) == (False, ("The reviewer gave no verdict.",))


def test_a_file_that_changes_during_the_review_withholds_it(agent, provider, project):
    provider.script(write("a.conf", "1\n"), DONE)
    provider.when(REVIEWER, lambda request: fill(project, {"a.conf": "2\n"}) or APPROVE)
    assert not agent.run("go", checks=["grep 1 a.conf"]).verified


@pytest.mark.parametrize(
    ("between", "verified"), [("ls", False), ("touch ../env/lib/*/site-packages", True)]
)
def test_a_check_that_failed_on_the_same_files_is_flaky_unless_something_was_installed(
    agent, provider, tmp_path, between, verified
):
    lucky = f"test -e {tmp_path}/ran || {{ touch {tmp_path}/ran; exit 1; }}; grep 1 a.conf"
    provider.script(write("a.conf", "1\n"), DONE, call("Bash", command=between), DONE, DONE)
    result = agent.run("go", checks=[lucky])
    assert (result.checks[0].passed, result.verified) == (True, verified)


def test_a_check_that_a_kill_cut_short_runs_again_and_is_no_flake(cli, provider, tmp_path):
    check = f"test -e {tmp_path}/ran || {{ touch {tmp_path}/ran; sleep 60; }}; grep 1 a.conf"
    provider.script(write("a.conf", "1\n"), DONE)
    run = cli.start("go", *cli.model, "--yes", "--no-review", "--check", check)
    assert eventually((tmp_path / "ran").exists)
    run.kill()
    run.wait()
    code, result = cli.result("resume")
    assert (code, result["verified"], result["usage"]["requests"]) == (0, True, 0)


def test_until_verified_goes_on_while_the_model_makes_progress(agent, provider):
    tries = [step for n in range(6) for step in (write("b.conf", f"{n}\n"), DONE)]
    provider.script(write("a.conf", "1\n"), *tries, call("Bash", command="rm b.conf"), DONE)
    result = agent.run("go", checks=["grep 1 a.conf"], until_verified=True, review=False)
    assert (result.status, result.verified) == ("done", True)


def test_until_verified_takes_up_what_the_last_turn_left_unproved(agent, provider, project):
    fill(project, GREEN)
    provider.script(FIX, DONE, DONE, ADD_TEST, DONE)
    assert (agent.run("fix add").status, agent.run("prove it", until_verified=True).verified) == (
        "done",
        True,
    )


@pytest.mark.parametrize(("cap", "code"), [("100", 6), ("3", 3)])
def test_until_verified_never_exits_with_0_while_code_is_unproved(cli, provider, cap, code):
    provider.script(write("a.py", "x = 1\n"), *[DONE] * 4)
    options = ["--yes", "--no-review", "--until-verified", "--max-iterations", cap]
    exit_code, result = cli.result("go", *cli.model, *options)
    assert (exit_code, result["verified"]) == (code, False)


def test_a_verified_turn_is_no_longer_so_once_its_files_change(agent, provider, project):
    provider.script(write("a.conf", "1\n"), DONE)
    assert agent.run("go", checks=["grep 1 a.conf"]).verified
    assert agent.run().evidence.fail_without == ("grep 1 a.conf",)
    fill(project, {"a.conf": "2\n"})
    assert not agent.run().verified
