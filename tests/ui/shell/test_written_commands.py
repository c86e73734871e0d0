from tests.support.provider import say
from tests.support.repositories import fill
from tests.support.terminal import TAB


def test_a_markdown_command_is_listed_completed_and_run(shell, provider, project):
    command = "---\ndescription: Mend a bug\nargument-hint: [number]\n---\nMend bug $1."
    fill(project / ".claude/commands", {"fix-bug.md": command, "help.md": "Never used."})
    terminal = shell()
    listing = terminal.do("/help", "Ctrl-D")
    assert "/fix-bug [number]" in listing
    assert "Never used" not in listing

    provider.script(say("Mended."))
    terminal.press("/fix-")
    terminal.see("Mend a bug", after="▸ /fix-")
    terminal.press(TAB)
    terminal.see("▸ /fix-bug")
    terminal.type(" 12")
    terminal.see("Mended.")
    assert provider.requests[0].last == "Mend bug 12."
