"""The subcommands of pgjobs."""
