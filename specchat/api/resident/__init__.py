"""The resident process, which keeps models loaded from one command to the next.

A command's `LLM` calls a `Host` in it (`client`, `process`) through a Unix socket (`address`,
`wire`). `control` has what is asked of the process as a whole. A command imports no model's code.
"""
