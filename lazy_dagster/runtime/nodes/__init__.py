"""What each kind of node means, one file for each. `root` runs a whole plan."""
