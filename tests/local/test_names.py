import pytest


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("local/missing.gguf", "missing.gguf does not exist"),
        ("local/notes.gguf", "notes.gguf is not a GGUF file"),
        ("local/~no-such-user/a.gguf", "a.gguf does not exist"),
        ("local/../a", "names no GGUF file and no repository"),
    ],
)
def test_a_wrong_name_is_wrong_usage(cli, project, name, cause):
    (project / "notes.gguf").write_text("notes")
    done = cli("hi", "--model", name)
    assert (done.returncode, cause in done.stderr) == (2, True)


def test_without_a_model_a_run_prints_the_command(cli):
    done = cli("hi")
    assert (done.returncode, "graphcoder --model local" in done.stderr) == (2, True)
