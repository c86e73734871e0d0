# The bindings force this library on, and never load it.
set(LLAMA_BUILD_COMMON OFF)
