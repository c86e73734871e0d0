import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphcoder.errors import ActionError
from graphcoder.workspace.text import Span, TextFile, count_lines, each_line, split_lines

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


def replaced(data, old, new):
    file = TextFile.decode(data)
    start = file.text.index(old)
    return file.edited([Span(start, start + len(old), new)]).encode()


@seeded
@given(st.binary(), st.sampled_from([b"", b"\xef\xbb\xbf", b"\xff\xfe", b"# coding: sjis\n"]))
def test_whatever_is_taken_for_text_is_written_back_as_it_was(body, start):
    file = TextFile.decode(start + body)
    assert (
        file is None or file.edited([Span(0, len(file.text), file.text)]).encode() == start + body
    )


@seeded
@given(st.text("ab\r\n\f", max_size=12), st.text("ac\n", max_size=6), st.data())
def test_an_edited_file_reads_as_the_model_expects(raw, new, data):
    file = TextFile.decode(raw.encode())
    start = data.draw(st.integers(0, len(file.text)))
    end = data.draw(st.integers(start, len(file.text)))
    after = TextFile.decode(file.edited([Span(start, end, new)]).encode())
    assert after.text == file.text[:start] + new + file.text[end:]
    assert (
        count_lines(after.text) == len(list(each_line(after.text))) == len(split_lines(after.raw))
    )


@pytest.mark.parametrize(
    ("codec", "before", "word"),
    [
        ("cp1252", "café\nX\n", "crème €"),
        ("koi8-r", "# coding: koi8-r\n# привет\nX\n", "мир"),
        ("shift_jis", "#!/bin/python\r\n# -*- coding: sjis -*-\r\n# 表示\r\nX", "日本"),
        ("latin-1", "# coding: latin-1\nX\n", "é"),
        ("iso8859-2", '<?xml version="1.0" encoding="ISO-8859-2"?>\n<a>ż X</a>', "ł"),
        ("cp1251", '<html>\n<meta charset="windows-1251">\nда X', "нет"),
        ("utf-8", "# coding: nonsense\nX\n", "é"),
        ("utf-8", '<?xml version="1.0" encoding="UTF-16"?>X', "é"),
    ],
)
def test_new_text_takes_the_encoding_of_the_file(codec, before, word):
    assert TextFile.decode(before.encode(codec)).text == before.replace("\r", "")
    assert replaced(before.encode(codec), "X", word) == before.replace("X", word).encode(codec)


@pytest.mark.parametrize(
    ("data", "word", "reason"),
    [
        (b"caf\xe9 X", "→", "cp1252, cannot hold '→' (U+2192)"),
        ("привет X".encode("cp1251"), "é", "unknown legacy encoding"),
        ("テスト X".encode("shift_jis"), "é", "unknown legacy encoding"),
        (b"\xc3\xa9 \x99\nX", "\ufffd", "cannot be written"),
    ],
)
def test_text_that_the_encoding_cannot_hold_is_refused(data, word, reason):
    with pytest.raises(ActionError, match=re.escape(reason)):
        replaced(data, "X", word)


def test_a_stray_byte_in_utf8_survives_a_change_on_both_sides_of_it():
    data = "é a ".encode() + b"\x99 b\n"
    assert replaced(data, "a \ufffd b", "ü \ufffd c") == "é ü ".encode() + b"\x99 c\n"


def test_one_of_two_stray_bytes_can_be_deleted():
    data = "éé ".encode() + b"\x98 a \x99"
    assert replaced(data, "\ufffd a \ufffd", "a \ufffd") == "éé ".encode() + b"a \x99"
