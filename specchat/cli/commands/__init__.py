"""One module for each command. It checks its input before any model is loaded."""
