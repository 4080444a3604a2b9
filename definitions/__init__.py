"""The demo: a treasury's daily review of exchange rates, and the settlement of its orders."""
