import pexpect

from tests.search.shop import shop
from tests.support.cli import COMMAND


def test_index_and_search_need_no_model_and_follow_the_config(cli, project, model, tmp_path):
    shop(project, {"private.txt": "authenticating CANARY", ".env": b"ALLOW_RESET=maybe\n"})
    config = tmp_path / "rules.toml"
    config.write_text('[permissions]\ndeny = ["Read(private.txt)"]\n')
    common = ["--output-dir", str(project), "--config", str(config)]

    screen, status = pexpect.run(
        " ".join([*COMMAND, "index", *common]), withexitstatus=True, encoding="utf-8", timeout=120
    )
    assert status == 0
    assert "Embedding" in screen and "3 files and 7 vectors" in screen

    done = cli("search", "--files", "--limit", "1", "authenticating", "someone", *common)
    assert (done.stdout, done.stderr) == ("auth.py\n", "")


def test_a_missing_folder_is_wrong_usage(cli):
    done = cli("search", "cart", "--output-dir", "nowhere")
    assert done.returncode == 2
    assert "is not a folder" in done.stderr
