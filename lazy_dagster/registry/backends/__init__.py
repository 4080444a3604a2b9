"""Where the catalog and the files are kept: a local folder, or PostgreSQL with S3."""
