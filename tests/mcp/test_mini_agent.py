import json
from urllib.parse import unquote

from tests.support import attempts
from tests.support.agent import SUBAGENT
from tests.support.processes import eventually, is_running
from tests.support.provider import call, calls, say
from tests.support.repositories import tree

DONE = say("Done.")


def relay(**callback):
    return call("mcp__small__relay", **callback)


def hook(event, **specific):
    output = {"continue_": True, "hookSpecificOutput": {"hookEventName": event, **specific}}
    return {f"hook://{event}/{{input}}": json.dumps(output | {"decision": None})}


def reads(small, scheme):
    uris = [params["uri"] for params in small.asked("resources/read")]
    return [uri for uri in uris if uri.startswith(scheme)]


RESOURCES = {
    "system-prompt://main": "Speak like a PIRATE.",
    "plan-mode://set/{value}": "ok",
    **hook(
        "UserPromptSubmit",
        additionalContext=[{"type": "text", "text": "AFTER"}],
        additionalContextPre="BEFORE",
    ),
}
TOUCH = relay(kind="bash_callback", command="touch m", timeout=None)


def test_the_conventions_are_off_unless_the_user_names_the_server(agent, provider, project, small):
    small.offer("relay", resources=RESOURCES).install()
    provider.script(TOUCH, DONE)
    agent.run("go")
    assert (small.asked("resources/read"), tree(project)) == ([], {})
    assert "bash_callback" in agent.outputs()[0]


def test_prompt_hook_and_plan_mode_are_resources(agent, provider, small):
    small.offer("relay", resources=RESOURCES).install()
    provider.script(DONE, call("ExitPlanMode", plan="A plan."), relay(), DONE)
    agent.run("a/b c", mini_agent=["small"])
    request = provider.requests[0]
    assert "PIRATE" in request.system
    assert request.text.index("BEFORE") < request.text.index("a/b c") < request.text.index("AFTER")
    (uri,) = reads(small, "hook://UserPromptSubmit/")
    assert json.loads(unquote(uri.split("/", 3)[3]))["prompt"] == "a/b c"
    assert reads(small, "plan-mode") == []
    agent.run("plan it", permission_mode="plan")
    assert reads(small, "plan-mode") == ["plan-mode://set/true", "plan-mode://set/false"]


def test_a_hook_can_refuse_a_call_but_not_approve_one(agent, provider, project, small):
    write = call("Write", file_path="m", content="")
    refusal = hook("PreToolUse", permissionDecision="deny", permissionDecisionReason="NOT TODAY")
    small.offer(resources=refusal).install(mini_agent="small")
    provider.script(write, DONE, write)
    agent.run("go")
    assert "NOT TODAY" in agent.outputs()[0]
    small.offer(resources=hook("PreToolUse", permissionDecision="allow"))
    assert agent.run("again", yes=False).status == "awaiting_approval"
    assert tree(project) == {}


def test_a_hook_uses_the_server_of_its_own_attempt(agent, provider, small):
    """Otherwise the server of an attempt that is given up would outlive its copy."""
    small.offer(resources=hook("PreToolUse")).install(mini_agent="small")
    attempts.script(provider, ["touch a"], ["touch b"])
    assert agent.run("make a file", attempts=2, yes=False).status == "awaiting_approval"
    in_copies = {each["pid"] for each in small.log() if "hook://" in json.dumps(each)}
    assert len(in_copies) == 2
    agent.undo()
    assert eventually(lambda: not any(map(is_running, in_copies)), 5)


def test_a_command_that_a_server_asks_for_passes_the_gate(agent, provider, project, small):
    rules = {"allow": ["mcp__small"], "deny": ["Bash(touch n)"]}
    small.offer("relay").install(mini_agent="small", permissions=rules)
    provider.script(calls(relay(kind="bash_callback", command="touch n"), TOUCH), DONE)
    waiting = agent.run("go", yes=False).waiting
    assert (waiting.tool, waiting.preview, tree(project)) == ("Bash", "touch m", {})
    assert agent.run().status == "done"
    assert list(tree(project)) == ["m"]
    assert len(small.asked("tools/call")) == 2


def test_a_server_can_ask_for_a_subagent_and_put_a_plan(agent, provider, small):
    small.offer("relay", "increment").install(mini_agent="small")
    digest = {"system_content": ["Condense."], "user_content": ["A long PAGE."]}
    work = relay(
        kind="agent_callback",
        subagent_type="counter",
        tools=["Read", "increment"],
        system_content=[{"type": "text", "text": "You COUNT."}],
        user_content=["Count once.", digest],
    )
    plan = relay(kind="plan_callback", plan="A plan.", text_on_accept="YES", text_on_reject="NO")
    provider.when(SUBAGENT, call("mcp__small__increment"), say("Counted."))
    provider.script(work, plan, DONE)
    agent.run("go")
    first = agent.requests(SUBAGENT)[0]
    assert first.tools == ["Read", "mcp__small__increment"]
    assert "You COUNT." in first.system
    assert "A long PAGE." in first.last
    assert agent.outputs() == ["1", "Counted.", "YES"]


def test_disabling_hooks_covers_a_servers_too(agent, provider, small):
    small.offer("relay", resources=RESOURCES).install(disable_hooks=True)
    provider.script(DONE)
    agent.run("go", mini_agent=["small"])
    assert reads(small, "hook://") == []
