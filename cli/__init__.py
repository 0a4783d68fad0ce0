"""The `shunter` command, one module per subcommand."""
