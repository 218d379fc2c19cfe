"""One call into one journal."""
