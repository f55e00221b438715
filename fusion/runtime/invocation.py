"""The command line that started this process, for reports to record."""

command_line: list[str] = []  # "coverfuse" and its arguments; it stays empty when a user's program calls the library
