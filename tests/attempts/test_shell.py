from tests.support.attempts import script, write
from tests.support.provider import say


def test_attempts_are_set_followed_approved_and_inspected(shell, provider, project):
    terminal = shell("--check", "grep right a.txt", "--no-review")
    terminal.do("/attempts 9", "`attempts` is wrong")
    terminal.do("/attempts 2", "Each task gets 2 attempts.")
    script(provider, [write("a.txt", "wrong [/x]\n")], [write("a.txt", "right\n"), say("Mended.")])
    terminal.type("go")
    terminal.answer("a", "Attempt 1: It changes a file.")
    screen = terminal.see("Verified")
    assert "Attempt 2: It changes" not in screen, "the rule holds for every attempt"
    for line in ("[1] ✗ Check failed", "[2] ● Write a.txt", "Mended.", "Attempt 2 (applied)"):
        assert line in screen
    terminal.idle()
    terminal.do("/diff --attempt 1", "+wrong [/x]")
    script(provider, ["echo one > a.txt"], ["echo two > a.txt"])
    terminal.type("again")
    terminal.answer("n", "echo one > a.txt")
    assert "echo two" not in terminal.see("Stopped at your denial.")
    assert (project / "a.txt").read_text() == "right\n"
