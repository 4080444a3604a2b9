"""Work on a whole registry: garbage collection, backup, moving, key rotation and checks."""
