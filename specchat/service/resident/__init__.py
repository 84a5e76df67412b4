"""The resident process, which keeps models loaded from one command to the next.

A command connects to a Unix socket (`address`), and the process gives it a `LocalService` until
that connection ends. For each call, the command passes a new connection down the first, so that
calls share nothing and closing one cancels it (`client`, `process`). `control` has what is asked
of the process as a whole. A command imports no model's code.
"""
