"""The ops that run a plan's assets."""
