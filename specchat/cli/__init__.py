"""The `specchat` command: it finds the subcommand, reads the options and reports errors."""
