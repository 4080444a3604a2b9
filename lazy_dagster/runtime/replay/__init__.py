"""Past passes again, with some nodes replaced and nothing real touched. `run` is the way in."""
