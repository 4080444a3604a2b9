"""Who makes each name, what each head was made from, and which heads that leaves stale."""
