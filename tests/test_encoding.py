import pytest

from graphcoder.encoding import decode_lines, decode_saved


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize(
    "text", ["„Gruß“", "“CAFÉ”", "Gruß… Fuß… ä", "„Ein\nGruß“", "# coding: utf-8\né"]
)
def test_saved_text_is_read_though_some_of_its_bytes_look_like_utf8(text, encoding):
    assert decode_saved(f"{text}\r\n".encode(encoding)) == f"{text}\n"


def test_windows_1252_is_read_behind_the_mark_of_utf8():
    assert decode_saved("a\n".encode("utf-8-sig") + "café".encode("cp1252")) == "a\ncafé"


def test_a_line_in_another_encoding_garbles_no_other():
    data = "né\r\n".encode() + "„Gruß“\r\n".encode("cp1252") + "né".encode("utf-8-sig")
    assert decode_lines(data) == ["né", "„Gruß“", "né"]


def test_joined_utf16_files_lose_their_marks():
    assert decode_lines("a\n".encode("utf-16") + "b".encode("utf-16")) == ["a", "b"]
