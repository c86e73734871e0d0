import tracemalloc

import pytest

from graphcoder.workspace.commands.output import Capture, clean


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        (b"\x1b[1;31mred\x1b[0m \x1b(B\x1b[mplain", "red plain"),
        (b"10%\r50%\r100%\ndone\r\n", "100%\ndone\n"),
        (b"one\x1b[2K\x1b[1Gtwo", "two"),
        (b"last\r\x1b[K", "last"),
        (b"wait |\b/\b-\bok", "wait ok"),
        (b"\x1b]8;;http://example.com\x1b\\link\x1b]8;;\x07", "link"),
        (b"a\x1b[2Jb\x07\x00\tc", "ab\tc"),
        (b"caf\xe9 \xed\xa0\x80 \xc3\xa9", "caf\ufffd \ufffd\ufffd\ufffd é"),
    ],
)
def test_output_is_cleaned(printed, shown):
    assert clean(printed) == shown


def test_endless_output_keeps_its_ends_in_little_memory():
    capture = Capture()
    tracemalloc.start()
    capture.add(b"first")
    for _ in range(1000):
        capture.add(b"x" * 65_536)
    capture.add(b"last")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert capture.take(10) == "first\n[… about 65,535,999 characters cut …]\nxlast"
    assert peak < 2_000_000


def test_a_progress_bar_does_not_use_up_the_limit():
    capture = Capture()
    capture.add(b"start\n" + b"working\r" * 20_000 + b"finished\n")
    assert capture.take(100) == "start\nfinished\n"


def test_a_read_never_splits_a_character_or_a_colour():
    capture = Capture()
    pieces = []
    for byte in "é\x1b[31m€😀\x1b[0m".encode():
        capture.add(bytes([byte]))
        pieces.append(capture.take(more_to_come=True))
    assert "".join(pieces) == "é€😀"


def test_a_cut_leaves_no_part_of_a_key(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-0123456789abcdef")
    capture = Capture()
    capture.add(b"sk-0123456789abcdef" + b"x" * 100)
    assert "sk-0" not in capture.take(20)
