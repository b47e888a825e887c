"""Passes that every worker runs. Each run_once() is bounded, and says when it is next due."""
