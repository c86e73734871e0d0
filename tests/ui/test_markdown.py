import io

import pytest

from graphcoder.ui.progress import Blocks
from graphcoder.ui.render import markdown
from graphcoder.ui.screen import plain_console

REPLY = "Intro.\n\n```python\nx = 1\n\ny = 2\n```\n\n- one\n\n  more\n- two\n\nEnd."


def rendered(text):
    file = io.StringIO()
    plain_console(file).print(markdown(text))
    return file.getvalue().strip()


@pytest.mark.parametrize(
    "text", ["[/x] list[int] [red]", "List<int> <b>x</b>", "__init__.py", "a*b*c", "[key]: value"]
)
def test_code_in_prose_appears_literally(text):
    assert rendered(text) == text


def test_emphasis_is_still_emphasis_and_control_codes_are_shown():
    assert rendered("**bold** \x1b[2J &#8238;") == "bold \\x1b[2J \\u202e"


@pytest.mark.parametrize("size", [1, 3, 1000])
def test_blocks_are_the_same_however_the_stream_is_cut(size):
    blocks = Blocks()
    chunks = [REPLY[start : start + size] for start in range(0, len(REPLY), size)]
    finished = [block for chunk in chunks for block in blocks.feed(chunk)]
    assert finished == ["Intro.", "```python\nx = 1\n\ny = 2\n```"]
    assert blocks.finish() == "- one\n\n  more\n- two\n\nEnd."
