"""Readers for GGUF files and transformers folders, and the converter between them."""
