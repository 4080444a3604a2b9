"""The catalog in PostgreSQL, for several hosts."""
