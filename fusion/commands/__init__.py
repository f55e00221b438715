"""One module for each command, holding the Python function of the same name."""
