"""Race django-pgjobs against other PostgreSQL queues: ``python -m benchmarks --help``."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


class BenchmarkError(Exception):
    """A measurement could not be made, or cannot be trusted."""
