"""A sample agent: a city guide."""
