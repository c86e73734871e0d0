"""The files of a model in SmolLM2's format, with random weights. It talks nonsense, quickly."""

import json

import numpy as np

_WORDS, _WIDTH = 49152, 32
_SPECIAL = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)


def tiny_files(**config):
    vocabulary = {word: n for n, word in enumerate([*_SPECIAL, *_byte_words(), "Ġa"])}
    added = [{"id": n, "content": word, "special": True} for n, word in enumerate(_SPECIAL)]
    shape = {
        "model_type": "llama",
        "vocab_size": _WORDS,
        "max_position_embeddings": 8192,
        "hidden_size": _WIDTH,
        "intermediate_size": _WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000.0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    texts = {
        "config.json": shape | config,
        "tokenizer.json": {
            "model": {"vocab": vocabulary, "merges": ["Ġ a"]},
            "added_tokens": added,
        },
        "tokenizer_config.json": {"chat_template": _TEMPLATE},
    }
    files = {name: json.dumps(content).encode() for name, content in texts.items()}
    return files | {"model.safetensors": _weights(vocabulary)}


def _byte_words():
    """Byte-level BPE gives each unprintable byte a letter from U+0100 on."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    return [*map(chr, printable), *(chr(256 + n) for n in range(256 - len(printable)))]


def _weights(vocabulary):
    random = np.random.default_rng(1)
    embeddings = np.zeros((_WORDS, _WIDTH))
    # It never chooses to end, so a test decides how long it talks.
    embeddings[len(_SPECIAL) : len(vocabulary)] = random.normal(
        size=(len(vocabulary) - len(_SPECIAL), _WIDTH)
    )
    tensors = {"model.embed_tokens": embeddings, "model.norm": np.ones(_WIDTH)}
    for name in ("input_layernorm", "post_attention_layernorm"):
        tensors[f"model.layers.0.{name}"] = np.ones(_WIDTH)
    for part, names in {"self_attn": "qkvo", "mlp": ("gate", "up", "down")}.items():
        for name in names:
            tensors[f"model.layers.0.{part}.{name}_proj"] = random.normal(size=(_WIDTH, _WIDTH)) / 2
    header, data = {}, b""
    for name, tensor in tensors.items():
        bits = (tensor.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16).tobytes()
        place = [len(data), len(data) + len(bits)]
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": tensor.shape, "data_offsets": place}
        data += bits
    written = json.dumps(header).encode()
    return len(written).to_bytes(8, "little") + written + data
