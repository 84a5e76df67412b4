"""One module for each command's options and help. They import little, so `--help` is quick."""
