"""The WebSocket that carries media between a client and a call."""
