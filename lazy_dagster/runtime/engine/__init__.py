"""What every kind of node shares: decide whether to run, take the lock, call, and commit."""
