"""Loading an agent, and walking and copying its tree, which leans on ADK's internals."""
