"""Integrations that need an optional extra."""
