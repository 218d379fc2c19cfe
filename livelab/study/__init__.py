"""Many runs of scripts."""
