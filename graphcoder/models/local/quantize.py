"""Quantizes a GGUF file. That is one long call into llama.cpp, so it gets a process of its own."""

import ctypes
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from graphcoder.models.errors import ModelError
from graphcoder.models.local.work import Work

# About how many bits a weight takes, of the 16 that it had.
_BITS = {"Q4_0": 4.7, "Q4_K_M": 5.0, "Q5_K_M": 5.8, "Q6_K": 6.6, "Q8_0": 8.5}


def check(quant: str) -> None:
    if quant not in _BITS:
        raise ModelError(f"A model cannot be made as {quant}.", f"Use one of: {', '.join(_BITS)}.")


def size_of(unquantized: int, quant: str) -> int:
    return int(unquantized * _BITS[quant] / 16)


def quantize(source: Path, target: Path, quant: str, work: Work) -> None:
    expected = size_of(source.stat().st_size, quant)
    # With -P, no file in the user's folder can stand in for a module.
    command = [sys.executable, "-P", "-m", __name__, str(source), str(target), quant]
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        try:
            while process.poll() is None:
                written = target.stat().st_size if target.exists() else 0
                work.progress("Quantizing", min(written + 1, expected - 1), expected)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.2)
        finally:
            process.kill()
    if process.returncode:
        cause = f"Quantizing the model failed with exit code {process.returncode}."
        raise ModelError(cause, f"Check the free disk space and memory, or delete {source.parent}.")
    work.progress("Quantizing", expected, expected)


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def _main(source: str, target: str, quant: str) -> int:
    import llama_cpp

    threading.Thread(target=_end_with_parent, daemon=True).start()
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{quant}")
    paths = os.fsencode(source), os.fsencode(target)
    return int(llama_cpp.llama_model_quantize(*paths, ctypes.byref(options)))


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
