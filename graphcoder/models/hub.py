"""Lists and downloads files on Hugging Face.

The hub's own client starts again after an interruption, so the transfer is ours.
"""

import hashlib
import logging
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from graphcoder.environment import set_for_ourselves
from graphcoder.models.errors import ModelError

ATTEMPTS = 4
"""Of those in a row that bring no new bytes."""
_SILENT_SECONDS = 30
_BLOCK = 1 << 20
_AGAIN = "Check the network, and resume: the download goes on where it stopped."


class UnavailableError(ModelError):
    """The hub does not have, or does not give, a repository or a file."""


@dataclass(frozen=True)
class RemoteFile:
    repository: str
    revision: str
    name: str
    size: int
    etag: str
    """For a large file, its SHA-256."""

    def cached(self) -> Path | None:
        """Return the copy that another program has downloaded with the hub's client, if any."""
        found = hub_client().try_to_load_from_cache(
            self.repository, self.name, revision=self.revision
        )
        return Path(found) if isinstance(found, str) else None

    def part_in(self, folder: Path) -> Path:
        """Return the partial download's path. Two versions of a file never share one."""
        return folder / hashlib.sha256(f"{self.name} {self.etag}".encode()).hexdigest()[:24]

    def missing(self, folder: Path) -> int:
        """Return how many bytes are still to be downloaded."""
        part = self.part_in(folder)
        if self.cached():
            return 0
        return max(self.size - (part.stat().st_size if part.exists() else 0), 0)


def hub_client() -> Any:
    """Import Hugging Face's client, with its telemetry off and its warnings silenced."""
    set_for_ourselves("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub
    import huggingface_hub.utils

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    return huggingface_hub


def list_files(repository: str) -> tuple[str, list[str]]:
    """Return a repository's latest revision, and the names of its files."""
    api = hub_client().HfApi()
    info = _asked(repository, lambda: api.model_info(repository, timeout=_SILENT_SECONDS))
    return info.sha, [file.rfilename for file in info.siblings or []]


def describe(repository: str, revision: str, name: str) -> RemoteFile:
    url = hub_client().hf_hub_url(repository, name, revision=revision)
    found = _asked(repository, lambda: hub_client().get_hf_file_metadata(url))
    if found.size is None:
        raise UnavailableError(f"Hugging Face gives no size for {name} of {repository}.")
    return RemoteFile(repository, revision, name, found.size, found.etag or revision)


def download(file: RemoteFile, folder: Path, advance: Callable[[int], None]) -> Path:
    """Download a file, or the rest of it. `advance` gets each byte count, and may raise."""
    if cached := file.cached():
        return cached
    part = file.part_in(folder)
    part.touch()
    failures = 0
    while (have := part.stat().st_size) < file.size:
        reason = "it ended early"
        try:
            _append(file, part, advance)
        except httpx.HTTPError as error:
            reason = str(error) or type(error).__name__
        failures = 0 if part.stat().st_size > have else failures + 1
        if failures >= ATTEMPTS:
            raise ModelError(f"The download of {file.name} failed: {reason}", _AGAIN)
        time.sleep(failures / 2)
        advance(0)
    if not _is_sound(file, part, advance):
        part.unlink()
        cause = f"The download of {file.name} is damaged, and was deleted."
        raise ModelError(cause, "Resume, to download it again.")
    return part


def _append(file: RemoteFile, part: Path, advance: Callable[[int], None]) -> None:
    url = hub_client().hf_hub_url(file.repository, file.name, revision=file.revision)
    have = part.stat().st_size
    headers = hub_client().utils.build_hf_headers() | {"Accept-Encoding": "identity"}
    headers |= {"Range": f"bytes={have}-"} if have else {}
    # httpx drops the token when a redirect leaves the host.
    with httpx.stream(
        "GET", url, headers=headers, follow_redirects=True, timeout=_SILENT_SECONDS
    ) as response:
        if response.status_code in (401, 403, 404):
            raise _unavailable(file.repository, response.status_code)
        response.raise_for_status()
        # A server that ignores the range sends what we have once more.
        skipped = 0 if response.status_code == 206 else have
        with part.open("ab") as out:
            for block in response.iter_bytes():
                new, skipped = block[skipped:], max(skipped - len(block), 0)
                advance(out.write(new))
                if out.tell() > file.size:
                    return


def _is_sound(file: RemoteFile, part: Path, advance: Callable[[int], None]) -> bool:
    if part.stat().st_size != file.size:
        return False
    if not re.fullmatch(r"[0-9a-f]{64}", file.etag):
        return True
    digest = hashlib.sha256()
    with part.open("rb") as data:
        while block := data.read(_BLOCK):
            digest.update(block)
            advance(0)
    return digest.hexdigest() == file.etag


def _asked(repository: str, ask: Callable[[], Any]) -> Any:
    try:
        return ask()
    except Exception as error:
        # The hub's client has errors of its own, of its HTTP library's, and plain ones.
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            raise _unavailable(repository, status) from error
        cause = f"Cannot ask Hugging Face for {repository}: {error or type(error).__name__}"
        raise ModelError(cause, "Check the network, or use local/PATH.gguf.") from error


def _unavailable(repository: str, status: int) -> UnavailableError:
    return UnavailableError(
        f"Hugging Face answered {status} for {repository}.",
        "Check its name. For a gated or private model, set HF_TOKEN.",
    )
