"""The embedded model: llama.cpp in this process. Only `names` is light to import."""
