"""One module per command, with `run_command(settings)` and `print_result(result, settings)`."""
