"""A registry in a folder, for the processes of one host."""
