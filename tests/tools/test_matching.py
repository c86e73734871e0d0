import pytest

from graphcoder.errors import ActionError
from graphcoder.tools.matching import find_spans

SOURCE = "import os\n\ndef area(width, height):\n\treturn width * height\n\nprint('aaa')\n"


@pytest.mark.parametrize(
    ("old", "advice"),
    [
        ("    return width * height", "only in whitespace"),
        ("    return width * height", "lines:\n4\t\treturn width * height"),
        ("def area(w, h):\n\treturn w * h", "3\tdef area(width, height):\n4\t\treturn width"),
        ("1\timport os", "Leave out the number"),
        ("height):\\n", "a backslash and an n"),
        ("@@@@", "Read the file"),
        ("\n\n\n\n", "Read the file"),
        ("width", "occurs 2 times, at lines 3, 4."),
        ("aa", "occurs 2 times, at line 6."),
        ("", "old_string is empty"),
        ("new", "are the same"),
    ],
)
def test_a_failed_edit_says_how_to_put_it_right(old, advice):
    with pytest.raises(ActionError) as failure:
        find_spans(SOURCE, old, "new", replace_all=False)
    assert advice in str(failure.value)


def test_an_edit_that_is_repeated_is_recognised():
    with pytest.raises(ActionError, match="may already be made"):
        find_spans(SOURCE, "width + height", "width * height", replace_all=False)


def test_the_quote_of_a_long_stretch_holds_the_line_that_differs():
    text = "".join(f"value_{number} = 0\n" for number in range(1, 101))
    with pytest.raises(ActionError, match="70\tvalue_70 = 0") as failure:
        find_spans(text, text.replace("70 = 0", "70 = 1"), "", replace_all=False)
    assert str(failure.value).count("\n") == 12
