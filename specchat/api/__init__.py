"""The Python API, and all else that the commands, the chat, the server and the benchmark use."""
