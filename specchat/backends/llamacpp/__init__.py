"""GGUF models, run through llama.cpp's C interface."""
