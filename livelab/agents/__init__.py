"""All that leans on the internals of ADK and google-genai."""
