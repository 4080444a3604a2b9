"""`python -m lazy_dagster` is the `lazy-dagster` command."""

from lazy_dagster.cli import main

if __name__ == "__main__":
    main()
