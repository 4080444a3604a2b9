"""What a run did, as Dagster's events and metadata."""
