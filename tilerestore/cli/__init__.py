"""The `tilerestore` command. Commands import their work when they run, so that --help stays quick."""

from tilerestore.cli.app import main, script

__all__ = ["main", "script"]
