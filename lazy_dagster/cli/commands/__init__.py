"""Each command is a function, thin over the Python API. Its docstring is its help."""
