"""The Python API: `load`, `LLM` and its streams, over a service. The front ends use them too."""
