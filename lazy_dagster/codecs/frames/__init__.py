"""pandas frames and series: an Arrow table of values, and a manifest of all that Arrow lacks."""
