"""The command line that this process runs, for reports to record. It is empty in a program of the user's."""

words: list[str] = []
