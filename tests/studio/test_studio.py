"""Against the real `langgraph dev`."""

import json
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from langgraph_sdk import get_sync_client

from tests.support import attempts
from tests.support.agent import SUBAGENT
from tests.support.processes import eventually, free_port
from tests.support.provider import call, calls, say
from tests.support.repositories import fill


def test_a_copied_thread_runs_an_edit_pauses_and_resumes(cli, agent, provider, project, home):
    fill(project, {"a.py": "x = 1\n"})
    provider.script(calls(call("Read", file_path="a.py"), reasoning="Look."), say("x is 1."))
    agent.run("what is x?", checks=["grep 2 a.py"])
    port = str(free_port())
    studio = cli.start("studio", "--no-browser", "--port", port, "--thread", agent.thread)
    banner = "".join(studio.stdout.readline() for _ in range(4))
    assert "copied as" in banner, studio.stderr.read()
    url, copy = f"http://127.0.0.1:{port}", re.search(r"copied as (\S+)\.", banner)[1]
    client = get_sync_client(url=url)

    [assistant] = client.assistants.search(graph_id="graphcoder")
    nodes = {node["id"] for node in client.assistants.get_graph(assistant["assistant_id"])["nodes"]}
    assert {"planner", "executor", "summarizer", "reviewer"} <= nodes
    schemas = client.assistants.get_schemas(assistant["assistant_id"])
    fields = schemas["context_schema"]["properties"]
    assert {"model", "workspace", "max_iterations", "context_window"} <= set(fields)
    assert {"task", "messages"} <= set(schemas["input_schema"]["properties"])
    assert {"messages", "turn", "effects"} <= set(schemas["output_schema"]["properties"])

    edit = call("Edit", file_path="a.py", old_string="1", new_string="2")
    provider.script(edit, say("Done."))
    paused = client.runs.wait(copy, "graphcoder", input={"task": "set it to 2"})
    [question] = paused["__interrupt__"]
    assert "+x = 2" in question["value"]["preview"]
    assert "x is 1." in provider.requests[-1].text
    assert (project / "a.py").read_text() == "x = 1\n"

    state = client.runs.wait(copy, "graphcoder", command={"resume": {question["id"]: "yes"}})
    assert [state["turn"][key] for key in ("status", "verified", "review")] == [
        "done",
        True,
        "approved",
    ]
    assert (project / "a.py").read_text() == "x = 2\n"
    assert agent.state()["turn"]["number"] == 1, "the original is untouched"

    # The server raises on any blocking call, so this turn uses many features.
    hook = '{type = "command", command = "echo $DATABASE_URI >> ../hooked"}'
    fill(home, {"config.toml": f"[[hooks.PostToolUse]]\nhooks = [{hook}]"})
    provider.when(SUBAGENT, call("Bash", command="echo 1 > b.py"), say("Made it."))
    todos = call("TodoWrite", todos=[{"content": "Add b.py", "status": "completed"}])
    provider.script(calls(todos, call("Grep", pattern="x"), call("Task", prompt="b")), say("Done."))
    fresh = client.threads.create()["thread_id"]
    context = {"model": "scripted", "base_url": provider.url, "yes": True}
    message = {"messages": [{"role": "user", "content": "add b.py"}]}
    state = client.runs.wait(fresh, "graphcoder", input=message, context=context)
    assert state["turn"]["status"] == "done"
    assert (project.parent / "hooked").read_text() == "\n" * 4, "none of the server's variables"

    attempts.script(provider, ["echo 3 > b.py"], ["echo 22 > b.py"])
    context |= {"attempts": 2, "yes": False, "checks": ["grep 22 b.py"]}
    with pytest.raises(Exception, match="Choose the graph `attempts`"):
        client.runs.wait(fresh, "graphcoder", input={"task": "again"}, context=context)
    state = client.runs.wait(fresh, "attempts", input={"task": "again"}, context=context)
    for number in (1, 2):
        [question] = state["__interrupt__"]
        assert question["value"]["reason"].startswith(f"Attempt {number}")
        answer = {"resume": {question["id"]: "yes" if number == 2 else "no"}}
        state = client.runs.wait(fresh, "attempts", command=answer, context=context)
    assert (state["turn"]["verified"], (project / "b.py").read_text()) == (True, "22\n")

    def status(**headers):
        return httpx.post(f"{url}/threads", content="{}", headers=headers).status_code

    assert status(origin="https://smith.langchain.com") == 200
    assert status(origin="https://example.com") == 403
    assert status(host=f"example.com:{port}") == 403

    studio.send_signal(signal.SIGINT)
    assert studio.wait() == 0
    assert sorted(path.name for path in project.iterdir()) == ["a.py", "b.py"]
    assert not is_listening(port)


def test_the_repositorys_langgraph_json_serves_the_graph(tmp_path):
    root = Path(__file__).parents[2]
    config = json.loads((root / "langgraph.json").read_text())
    fill(tmp_path, {"langgraph.json": json.dumps(config)})
    (tmp_path / "graphs").symlink_to(root / "graphs")
    port = str(free_port())
    command = [sys.executable, "-m", "langgraph_cli", "dev", "--no-browser", "--no-reload"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    environment = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "HOME": str(tmp_path)}
    with subprocess.Popen(
        [*command, "--port", port], cwd=tmp_path, env=environment, **quiet
    ) as server:
        try:
            assert eventually(lambda: is_listening(port), seconds=90)
            client = get_sync_client(url=f"http://127.0.0.1:{port}")
            served = {found["graph_id"] for found in client.assistants.search()}
            assert served == {"graphcoder", "attempts"}
        finally:
            server.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(port))) == 0
