"""The names that point at values, with their history and lineage."""
