"""Files in S3-compatible storage, for several hosts."""
