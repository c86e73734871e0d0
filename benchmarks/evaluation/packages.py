"""Fetches a package's source through the user's own index, once."""

import hashlib
import importlib.util
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import platformdirs

from benchmarks.evaluation.task import Package

CACHE = platformdirs.user_cache_path("graphcoder-evaluation")


def unpack(package: Package, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary, tarfile.open(fetch(package)) as archive:
        archive.extractall(temporary, filter="data")
        (source,) = Path(temporary).iterdir()
        for name in package.drop:
            (source / name).unlink()
        # It would send the tests through an environment that the sandbox cannot build.
        for lock in ("uv.lock", "poetry.lock"):
            (source / lock).unlink(missing_ok=True)
        for metadata in list(source.rglob("*.egg-info")):
            shutil.rmtree(metadata)
        # Nothing is installed, so the code has to be importable from the top folder.
        for path in list(source.glob("src/*")):
            path.rename(source / path.name)
        if (source / "src").exists():
            (source / "src").rmdir()
        shutil.copytree(source, folder, dirs_exist_ok=True)


def fetch(package: Package) -> Path:
    cached = CACHE / f"{package.sha256}.tar.gz"
    if cached.exists() and hashlib.sha256(cached.read_bytes()).hexdigest() == package.sha256:
        return cached
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as temporary:
        pin = Path(temporary, "pin.txt")
        pin.write_text(f"{package.name}=={package.version} --hash=sha256:{package.sha256}\n")
        options = ["--no-deps", "--no-binary", package.name, "-r", str(pin), "-d", temporary]
        done = subprocess.run([*_pip(), "download", *options], capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"pip could not fetch a task's package. Check your index.\n{done.stderr}")
        next(Path(temporary).glob("*.tar.gz")).replace(cached)
    return cached


def _pip() -> list[str]:
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    if shutil.which("pip"):
        return ["pip"]
    if shutil.which("uv"):
        return ["uv", "tool", "run", "pip"]
    sys.exit("The planted bugs need pip or uv to fetch their packages. Install either.")
