"""The Python API, which the commands, the editor, the benchmark and the server all use."""
