"""The `covey` command: its subcommands, file reading and reports."""
