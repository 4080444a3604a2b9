"""Immutable values by content hash: their files, their encryption, and reading them back."""
