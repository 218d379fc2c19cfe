"""A sample agent: a gesture scanner."""
