"""Keeps a thread's images in its folder, so that its checkpoints hold only short references."""

import hashlib
import os
import re
import shutil
from pathlib import Path

from graphcoder.errors import ActionError
from graphcoder.locations import private_dir
from graphcoder.storage import catalog
from graphcoder.storage.image_formats import dimensions, format_of
from graphcoder.storage.private import replace_privately
from graphcoder.text import one_line, storable

# What Anthropic takes, the strictest of the large providers: 5 MB once it is in base64.
MAX_BYTES = 3_750_000
MAX_SIDE = 8000

_REFERENCE = re.compile(r"[0-9a-f]{16}-(?P<width>\d{1,4})x(?P<height>\d{1,4})\.(png|jpeg|gif|webp)")
_NOT_IN_NAMES = r"\[\]#\n"
MARKER = re.compile(
    rf"\[image: (?P<name>[^{_NOT_IN_NAMES}]{{1,200}}) #(?P<reference>{_REFERENCE.pattern})\]"
)


def is_image(data: bytes) -> bool:
    return format_of(data) is not None


def store(thread: str, data: bytes) -> str:
    """Returns a reference. Blocks, and raises ActionError for what a model could not be sent."""
    if (kind := format_of(data)) is None:
        raise ActionError("This is not a PNG, JPEG, GIF or WebP image.")
    if len(data) > MAX_BYTES:
        raise ActionError(f"The image is over the limit of {MAX_BYTES / 1e6:g} MB. Scale it down.")
    width, height = dimensions(kind, data)
    if not (width and height):
        raise ActionError(f"The {kind.upper()} image is damaged or cut off. Save it again.")
    if max(width, height) > MAX_SIDE:
        raise ActionError(f"The image is over the limit of {MAX_SIDE:,} pixels a side. Crop it.")
    reference = f"{hashlib.sha256(data).hexdigest()[:16]}-{width}x{height}.{kind}"
    try:
        if load(thread, reference) is None:
            replace_privately(_folder(thread) / reference, data)
    except OSError as error:
        raise ActionError(f"Cannot store the image: {error.strerror}.") from error
    return reference


def load(thread: str, reference: str) -> bytes | None:
    """None if the image is gone, or is no longer what was stored."""
    if not _REFERENCE.fullmatch(reference):
        return None
    try:
        data = (_folder(thread) / reference).read_bytes()
    except OSError:
        return None
    return data if hashlib.sha256(data).hexdigest()[:16] == reference[:16] else None


def share(thread: str, new_thread: str) -> None:
    """Give a fork the images, so that it outlives the thread that it came from."""
    for source in _folder(thread).glob("*"):
        target = private_dir(_folder(new_thread)) / source.name
        try:
            os.link(source, target)
        except FileExistsError:
            continue
        except OSError:  # Some file systems have no hard links.
            shutil.copy(source, target)


def marker(reference: str, name: str) -> str:
    """Stands for the image in a message of the user."""
    label = one_line(re.sub(f"[{_NOT_IN_NAMES}]", "_", storable(name)), 200)
    return f"[image: {label or 'unnamed'} #{reference}]"


def size_of(marked: str) -> tuple[int, int]:
    """The width and height of the image that a marker stands for."""
    match = MARKER.fullmatch(marked)
    return (int(match["width"]), int(match["height"])) if match else (0, 0)


def inert(text: str, why: str = "") -> str:
    """Leave only the name of each marker. Text from a file passes this before it joins a task."""
    remark = f" ({why})" if why else ""
    return MARKER.sub(lambda match: f"[image: {match['name']}{remark}]", text)


def _folder(thread: str) -> Path:
    return catalog.folder_of(thread) / "images"
