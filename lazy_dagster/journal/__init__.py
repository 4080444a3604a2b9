"""The record of runs. No other package reads or writes its tables, and it knows no nodes.

Each module gives decoded records and named transitions. A runner works through a `PassRecord`,
which `opening` gives it, and describes what it has made to `commits`. See docs/architecture.md.
"""
