"""Gets a model's GGUF file: a published one, or else one made from the publisher's weights."""

import itertools
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from graphcoder.locations import private_dir
from graphcoder.models import hub
from graphcoder.models.errors import ModelError
from graphcoder.models.hub import RemoteFile, UnavailableError
from graphcoder.models.local import convert
from graphcoder.models.local.job import Job
from graphcoder.models.local.names import QUANT, HubModel

_USUAL_QUANTS = (QUANT, "Q4_0", "Q5_K_M", "Q8_0")
_NOT_A_WHOLE_MODEL = re.compile(r"mmproj|imatrix|-\d{5}-of-\d{5}", re.IGNORECASE)
_SPARE_BYTES = 100_000_000
_ELSEWHERE = "Free some space, or set `local_folder` to another disk."


def download_model(model: HubModel, folder: Path, job: Job) -> Path:
    """Return the path of the model's file, downloading it unless it is there. Blocks."""
    path = model.path_in(folder)
    if path.exists():
        return path
    try:
        private_dir(folder)
        with _locked(path, job):
            if not path.exists():
                parts = private_dir(path.with_suffix(".parts"))
                made = _published(model, parts, job) or _converted(model, parts, job)
                if made.parent == parts:
                    made.replace(path)
                else:
                    path.unlink(missing_ok=True)
                    path.symlink_to(made)
                shutil.rmtree(parts)
    except OSError as error:
        cause = f"Cannot keep the model in {folder}: {error.strerror or error}."
        raise ModelError(cause, _ELSEWHERE) from error
    return path


@contextmanager
def _locked(path: Path, job: Job) -> Iterator[None]:
    lock = FileLock(path.with_suffix(".lock"))
    for attempt in itertools.count():
        with suppress(Timeout):
            lock.acquire(timeout=0.2)
            break
        if attempt == 0:
            job.announce("Another process is getting this model. Waiting for it.")
        job.check()
    try:
        yield
    finally:
        lock.release()


def _published(model: HubModel, parts: Path, job: Job) -> Path | None:
    repository = model.published or model.repository
    try:
        revision, names = hub.list_files(repository)
        if (name := _best_gguf(names, model)) is None:
            return None
        file = hub.describe(repository, revision, name)
        _announce([file], parts, 0, f"{name} of {repository}", job)
        return _fetch([file], parts, job)[name]
    except UnavailableError:
        if model.published:
            return None
        raise


def _best_gguf(names: Sequence[str], model: HubModel) -> str | None:
    ggufs = [name for name in names if name.lower().endswith(".gguf")]
    whole = sorted(name for name in ggufs if not _NOT_A_WHOLE_MODEL.search(name))
    for quant in (model.quant,) if model.quant else _USUAL_QUANTS:
        if fitting := [n for n in whole if re.search(rf"(^|[\W_]){quant}\.gguf$", n, re.I)]:
            return fitting[0]
    if len(whole) == 1 and not model.quant:
        return whole[0]
    if not ggufs or any(map(convert.is_weights, names)):
        return None
    raise UnavailableError(
        f"{model.repository} has no single GGUF file for {model.quant or QUANT}.",
        f"Add the ending of one after a colon, as in :Q8_0. It has: {', '.join(whole or ggufs)}",
    )


def _converted(model: HubModel, parts: Path, job: Job) -> Path:
    quant, repository = model.quant or QUANT, model.repository
    convert.check_quant(quant)
    unquantized, made = parts / "unquantized.gguf", parts / "quantized.gguf"
    if not unquantized.exists():
        revision, names = hub.list_files(repository)
        if not (set(names) >= convert.REQUIRED and any(map(convert.is_weights, names))):
            raise convert.unsupported(f"{repository} has no GGUF file and no safetensors weights.")
        config = hub.describe(repository, revision, convert.CONFIG)
        convert.check_config(repository, hub.download(config, parts, advance=lambda size: None))
        files = [hub.describe(repository, revision, n) for n in names if convert.is_needed(n)]
        size = sum(file.size for file in files)
        # What is downloaded is deleted before the quantized file is written.
        room = size + (convert.quantized_size(size, quant) if any(f.cached() for f in files) else 0)
        kept = _gigabytes(convert.quantized_size(size, quant))
        what = f"the weights of {repository}, to convert them into one file of about {kept}"
        job.announce(f"No published GGUF file of {repository} can be had.")
        made.unlink(missing_ok=True)
        _announce(files, parts, room, what, job)
        convert.convert(repository, _fetch(files, parts, job), made, job)
        made.replace(unquantized)
    for leftover in set(parts.iterdir()) - {unquantized}:
        leftover.unlink()
    _require_room(parts, convert.quantized_size(unquantized.stat().st_size, quant))
    convert.quantize(unquantized, made, quant, job)
    return made


def _announce(files: Sequence[RemoteFile], parts: Path, room: int, what: str, job: Job) -> None:
    missing, size = sum(file.missing(parts) for file in files), sum(file.size for file in files)
    _require_room(parts, missing + room)
    amount = _gigabytes(size)
    if missing < 0.99 * size:
        amount = f"the last {_gigabytes(missing)} of {amount}"
    if missing:
        job.announce(f"Downloading {amount} from Hugging Face to {parts.parent}, once: {what}.")


def _fetch(files: Sequence[RemoteFile], parts: Path, job: Job) -> dict[str, Path]:
    total = sum(file.size for file in files)
    done = total - sum(file.missing(parts) for file in files)

    def advance(size: int) -> None:
        nonlocal done
        done += size
        if size:
            job.progress("Downloading", min(done, total), total)
        job.check()

    return {file.name: hub.download(file, parts, advance) for file in files}


def _require_room(folder: Path, size: int) -> None:
    free = shutil.disk_usage(folder).free
    if free < size + _SPARE_BYTES:
        needed = _gigabytes(size + _SPARE_BYTES)
        cause = f"The model needs {needed} in {folder.parent}, which has {_gigabytes(free)} free."
        raise ModelError(cause, _ELSEWHERE)


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"
