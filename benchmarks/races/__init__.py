"""One module for each race. The module's name is the subcommand, and its docstring the help.

A race defines `run(session)`. It may define `add_arguments(parser)` for options of its own, and
`ENVIRONMENT`, variables that the process must start with. Every race is imported on every run,
so each imports optional packages where it uses them.
"""
