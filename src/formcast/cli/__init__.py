"""The `formcast` command."""

from formcast.cli.app import main

__all__ = ["main"]
