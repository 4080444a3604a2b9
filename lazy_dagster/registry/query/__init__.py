"""DuckDB over the registry. Importing anything in here loads DuckDB."""
