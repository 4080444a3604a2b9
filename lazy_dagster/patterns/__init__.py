"""Patterns in which the application, not the model, enforces an invariant."""
