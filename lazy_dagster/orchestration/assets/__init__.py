"""How a plan looks as assets: their keys, partitions, lineage and checks. Nothing here runs."""
