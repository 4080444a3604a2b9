# With no `path`, each build gets a database of its own, and only the published models outlive it.
treasury:
  target: demo
  outputs:
    demo:
      type: duckdb
