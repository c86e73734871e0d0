import errno
import os
import resource
import stat
from contextlib import contextmanager

import pytest

from graphcoder.errors import ActionError
from graphcoder.workspace.files import read_text, write_bytes


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@contextmanager
def disk_full_at(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(("umask", "expected"), [(0o022, 0o644), (0o077, 0o600), (0o002, 0o664)])
def test_a_new_file_follows_the_umask_and_gets_its_folders(project, umask, expected):
    before = os.umask(umask)
    try:
        write_bytes(project / "a/b/new.txt", b"x")
    finally:
        os.umask(before)
    assert mode(project / "a/b/new.txt") == expected
    assert [path.name for path in (project / "a/b").iterdir()] == ["new.txt"]


def test_the_mode_stays_unless_one_is_given(project):
    script = project / "run.sh"
    write_bytes(script, b"1", mode=0o755)
    write_bytes(script, b"2")
    assert mode(script) == 0o755
    write_bytes(script, b"3", mode=0o640)
    assert mode(script) == 0o640


def test_a_reader_never_sees_half_a_write(project):
    write_bytes(project / "a", b"old")
    with (project / "a").open("rb") as reader:
        write_bytes(project / "a", b"new")
        assert reader.read() == b"old"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_the_owner_stays(project):
    write_bytes(project / "a", b"old")
    os.chown(project / "a", 1234, 5678)
    write_bytes(project / "a", b"new")
    status = (project / "a").stat()
    assert (status.st_uid, status.st_gid) == (1234, 5678)


@pytest.mark.parametrize("data", [b"", b"s", b"much longer than before"])
def test_links_stay(project, data):
    (project / "real").write_bytes(b"before")
    (project / "hard").hardlink_to(project / "real")
    (project / "soft").symlink_to("real")
    write_bytes(project / "soft", data)
    assert (project / "soft").is_symlink()
    assert (project / "real").read_bytes() == (project / "hard").read_bytes() == data


def test_a_file_that_is_a_mount_point_is_written_in_place(project, monkeypatch):
    def busy(*_):
        raise OSError(errno.EBUSY, "Device or resource busy")

    (project / "a").write_bytes(b"old")
    monkeypatch.setattr("pathlib.Path.replace", busy)
    write_bytes(project / "a", b"newer")
    assert {path.name: path.read_bytes() for path in project.iterdir()} == {"a": b"newer"}


@pytest.mark.parametrize("names", [["a"], ["a", "hard"]])
def test_a_full_disk_leaves_the_old_file_whole(project, names):
    (project / "a").write_bytes(b"old")
    for name in names[1:]:
        (project / name).hardlink_to(project / "a")
    with pytest.raises(ActionError, match="Cannot write"), disk_full_at(1000):
        write_bytes(project / "a", b"x" * 5000)
    found = {path.name: path.read_bytes() for path in project.iterdir()}
    assert found == dict.fromkeys(names, b"old")


@pytest.mark.parametrize("name", ["pipe", "folder", "file/below", "loop", "n" * 300])
def test_what_is_no_regular_file_is_refused(project, name):
    os.mkfifo(project / "pipe")
    (project / "folder").mkdir()
    (project / "file").touch()
    (project / "loop").symlink_to("loop")
    with pytest.raises(ActionError):
        write_bytes(project / name, b"x")
    with pytest.raises(ActionError):
        read_text(project / name, 10)


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_read_text_can_stop_at_any_byte(project, codec):
    data = "é😀\r\nb\rc".encode(codec)
    (project / "a").write_bytes(data)
    starts = [read_text(project / "a", size) for size in range(4, len(data) + 1)]
    assert all("é😀\nb\nc".startswith(start) for start in starts)
    assert starts[-1] == "é😀\nb\nc"
