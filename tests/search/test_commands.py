import pexpect
import pytest

from graphcoder.cli import search as commands
from graphcoder.search.embedders import LocalEmbedder
from graphcoder.search.folder import indexes_dir
from graphcoder.search.semantic import SemanticSearch
from tests.search.shop import paths, shop, view
from tests.support.cli import COMMAND


@pytest.mark.usefixtures("vectors")
def test_index_and_search_need_no_model_and_follow_the_config(cli, project, model, tmp_path):
    more = {"private.txt": "authenticating CANARY", ".env": b"ALLOW_RESET=maybe\n"}
    reader = shop(project, more, hidden=more)
    reader.build()
    assert paths(reader, "authenticating someone")[0] == "auth.py"
    (project / "sky.py").write_text('def forecast():\n    """Predict rain and wind."""\n')
    config = tmp_path / "rules.toml"
    config.write_text('[permissions]\ndeny = ["Read(private.txt)"]\n')
    common = ["--output-dir", str(project), "--config", str(config)]

    screen, status = pexpect.run(
        " ".join([*COMMAND, "index", *common]), withexitstatus=True, encoding="utf-8", timeout=120
    )
    assert status == 0
    assert "Embedding" in screen and "4 files and 9 vectors" in screen
    # A reader sees what another process has embedded.
    assert paths(reader, "tomorrow's weather")[0] == "sky.py"

    done = cli("search", "--files", "--limit", "1", "authenticating", "someone", *common)
    assert (done.stdout, done.stderr) == ("auth.py\n", "")


def test_at_a_terminal_the_download_follows_the_answer(project, monkeypatch, capsys):
    shop(project)
    steps = []
    monkeypatch.setattr(commands, "is_at_terminal", lambda: True)
    monkeypatch.setattr(LocalEmbedder, "needs_download", lambda _: not steps)
    monkeypatch.setattr(LocalEmbedder, "prepare", lambda _: steps.append(capsys.readouterr()))
    monkeypatch.setattr(SemanticSearch, "start_build", lambda *_: steps.append("build"))
    commands.search(query=["password"], files=True, output_dir=project)
    before, after = steps
    assert (before.out, after) == ("auth.py\n", "build")
    assert "Downloading" in before.err
    assert "building in the background" in capsys.readouterr().err


def test_remove_deletes_every_index_of_the_folder_and_no_other(project, home):
    other = shop(project / "other")
    for index in (other, shop(project), view(project, patterns=["*.py"])):
        paths(index, "cart", quick=True)
    commands.index(remove=True, output_dir=project)
    (kept,) = indexes_dir().iterdir()
    assert (kept / "root").read_text() == str(other.workspace.root)
    assert paths(view(project), "cart", quick=True)[0] == "cart.py"


def test_a_missing_folder_is_wrong_usage(cli):
    done = cli("search", "cart", "--output-dir", "nowhere")
    assert done.returncode == 2
    assert "is not a folder" in done.stderr
