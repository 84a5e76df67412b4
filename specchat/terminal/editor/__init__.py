"""The editor of `complete --interactive`: a buffer, and suggestions that stream into it."""

from specchat import compat

compat.keep_old_names(__name__)
