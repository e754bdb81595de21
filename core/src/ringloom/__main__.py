"""Runs the `ringloom` command as `python -m ringloom`."""

from ringloom.cli import main

main(prog_name="ringloom")
