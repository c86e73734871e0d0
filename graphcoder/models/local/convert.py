"""Makes a quantized GGUF file from safetensors weights, without torch."""

import ctypes
import json
import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from graphcoder.models.errors import ModelError
from graphcoder.models.local.job import Job

CONFIG = "config.json"
REQUIRED = frozenset({CONFIG, "tokenizer.json", "tokenizer_config.json"})

_TEMPLATE = "chat_template.jinja"
_WEIGHTS = re.compile(r"model(-\d+-of-\d+)?\.safetensors")
# By model type and vocabulary size: the architecture, and llama.cpp's name of the pre-tokenizer.
_FAMILIES = {
    ("smollm3", 128256): (gguf.MODEL_ARCH.SMOLLM3, "smaug-bpe"),
    ("llama", 49152): (gguf.MODEL_ARCH.LLAMA, "smollm"),
}

Bits = NDArray[np.uint16]
"""bfloat16 numbers, which numpy has no type for."""

# About how many bits a weight takes, of the 16 that it had.
_BITS_PER_WEIGHT = {"Q4_0": 4.7, "Q4_K_M": 5.0, "Q5_K_M": 5.8, "Q6_K": 6.6, "Q8_0": 8.5}


def is_weights(name: str) -> bool:
    return _WEIGHTS.fullmatch(name) is not None


def is_needed(name: str) -> bool:
    return name in REQUIRED or name == _TEMPLATE or is_weights(name)


def unsupported(cause: str) -> ModelError:
    remedy = "Only SmolLM2 and SmolLM3 can be converted. Name a repository with GGUF files."
    return ModelError(cause, remedy)


def check_config(repository: str, config_file: Path) -> None:
    """Refuse a model before its weights are downloaded."""
    try:
        config = json.loads(config_file.read_bytes())
        is_known = _family(config) in _FAMILIES and not config.get("rope_scaling")
    except (ValueError, LookupError, TypeError):
        is_known = False
    if not is_known:
        raise unsupported(f"{repository} has no GGUF file, and is of a kind that is not converted.")


def convert(repository: str, files: Mapping[str, Path], target: Path, job: Job) -> None:
    try:
        _convert(repository, files, target, job)
    except (ValueError, LookupError, TypeError) as error:
        raise unsupported(f"The files of {repository} cannot be converted: {error!r}") from error


def _convert(repository: str, files: Mapping[str, Path], target: Path, job: Job) -> None:
    config = json.loads(files[CONFIG].read_bytes())
    architecture, pre_tokenizer = _FAMILIES[_family(config)]
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_name(repository.partition("/")[2])
    writer.add_tokenizer_pre(pre_tokenizer)
    _add_shape(writer, config)
    _add_tokenizer(writer, config, files)
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    tensors = [each for name in sorted(files) if is_weights(name) for each in _tensors(files[name])]
    for name, bits in tensors:
        if (own_name := names.get_name(name, try_suffixes=(".weight",))) is None:
            raise ValueError(f"unknown tensor {name}")
        if bits.ndim == 1:
            writer.add_tensor_info(own_name, bits.shape, np.dtype(np.float32), 2 * bits.nbytes)
        else:
            kind = gguf.GGMLQuantizationType.BF16
            writer.add_tensor_info(own_name, bits.shape, bits.dtype, bits.nbytes, kind)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for number, (name, bits) in enumerate(tensors, 1):
            writer.write_tensor_data(_repacked(name, bits, config))
            job.progress("Converting", number, len(tensors))
    finally:
        writer.close()


def _family(config: dict[str, Any]) -> tuple[str, int]:
    return config["model_type"], config["vocab_size"]


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_BF16)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _add_tokenizer(
    writer: gguf.GGUFWriter, config: dict[str, Any], files: Mapping[str, Path]
) -> None:
    tokenizer = json.loads(files["tokenizer.json"].read_bytes())
    tokens = [f"[PAD{number}]" for number in range(config["vocab_size"])]
    kinds = [gguf.TokenType.UNUSED] * len(tokens)
    for text, number in tokenizer["model"]["vocab"].items():
        tokens[number], kinds[number] = text, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]], kinds[added["id"]] = added["content"], kind
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    if _TEMPLATE in files:
        writer.add_chat_template(files[_TEMPLATE].read_text("utf-8"))
    elif template := json.loads(files["tokenizer_config.json"].read_bytes()).get("chat_template"):
        writer.add_chat_template(template)


def _tensors(path: Path) -> Iterator[tuple[str, Bits]]:
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if length > path.stat().st_size:
            raise ValueError("not a safetensors file")
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    for name, tensor in header.items():
        if tensor["dtype"] != "BF16":
            raise ValueError(f"{name} is {tensor['dtype']}, not BF16")
        offset = 8 + length + tensor["data_offsets"][0]
        yield name, np.memmap(path, np.uint16, "r", offset, tuple(tensor["shape"]))


def _repacked(name: str, bits: Bits, config: dict[str, Any]) -> NDArray[Any]:
    if bits.ndim == 1:
        # llama.cpp wants norms as float32, whose upper half is the bfloat16.
        return (bits.astype(np.uint32) << 16).view(np.float32)
    if not name.endswith(("q_proj.weight", "k_proj.weight")):
        return bits
    # Transformers rotates the two halves of a head, and llama.cpp its adjacent pairs.
    heads = config["num_attention_heads" if "q_proj" in name else "num_key_value_heads"]
    return bits.reshape(heads, 2, -1, bits.shape[1]).swapaxes(1, 2).reshape(bits.shape)


def check_quant(quant: str) -> None:
    if quant not in _BITS_PER_WEIGHT:
        raise ModelError(
            f"A model cannot be made as {quant}.", f"Use one of: {', '.join(_BITS_PER_WEIGHT)}."
        )


def quantized_size(unquantized: int, quant: str) -> int:
    return int(unquantized * _BITS_PER_WEIGHT[quant] / 16)


def quantize(source: Path, target: Path, quant: str, job: Job) -> None:
    """Quantize a GGUF file. That is one long call into llama.cpp, so it gets its own process."""
    expected = quantized_size(source.stat().st_size, quant)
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
                job.progress("Quantizing", min(written + 1, expected - 1), expected)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.2)
        finally:
            process.kill()
    if process.returncode:
        cause = f"Quantizing the model failed with exit code {process.returncode}."
        raise ModelError(cause, f"Check the free disk space and memory, or delete {source.parent}.")
    job.progress("Quantizing", expected, expected)


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def _quantize_here(source: str, target: str, quant: str) -> int:
    import llama_cpp

    threading.Thread(target=_end_with_parent, daemon=True).start()
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{quant}")
    paths = os.fsencode(source), os.fsencode(target)
    return int(llama_cpp.llama_model_quantize(*paths, ctypes.byref(options)))


if __name__ == "__main__":
    sys.exit(_quantize_here(*sys.argv[1:]))
