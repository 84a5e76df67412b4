"""Local generation with speculative decoding: exact, and paced by measurement."""

__version__ = "0.1.0"
