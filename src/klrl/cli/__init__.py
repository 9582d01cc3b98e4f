"""The `klrl` command: each subcommand parses options, calls the library and prints a table."""
