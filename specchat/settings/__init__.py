"""Every option, with its default and its range, and where its value can come from."""
