"""The HTTP API, server-sent events and the dashboard."""
