"""Builds folders and real git repositories."""

import subprocess

IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Tester"), ("EMAIL", "tester@example.com"))
}


def git(folder, *arguments, **options):
    identity = ["-c", "user.name=Tester", "-c", "user.email=tester@example.com"]
    command = ["git", *identity, *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, **options).stdout


def fill(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def commit(folder, files, message="Start"):
    """Write `files` and commit them, ignored or not. Makes the repository if there is none."""
    fill(folder, files)
    if not (folder / ".git").exists():
        git(folder, "init", "--initial-branch=main")
    git(folder, "add", "--force", "--", *files)
    git(folder, "commit", "--message", message)


def fingerprint(folder):
    """Differs if anything under `folder` is written, even with the same bytes."""
    return {path: path.lstat().st_ctime_ns for path in (folder, *folder.rglob("*"))}


def tree(folder):
    """Every file's bytes and mode, every link's target, and every folder, outside .git."""

    def described(path):
        if path.is_symlink():
            return str(path.readlink())
        return None if path.is_dir() else (path.read_bytes(), path.stat().st_mode)

    paths = [path for path in folder.rglob("*") if ".git" not in path.relative_to(folder).parts]
    return {str(path.relative_to(folder)): described(path) for path in paths}


def git_state(folder):
    """The refs, HEAD, the index, the stash and any merge under way."""
    questions = ["for-each-ref", "rev-parse --symbolic-full-name HEAD", "ls-files --stage"]
    questions += ["stash list --format=%H", "rev-list --ignore-missing MERGE_HEAD --"]
    return [git(folder, *question.split()) for question in questions]
