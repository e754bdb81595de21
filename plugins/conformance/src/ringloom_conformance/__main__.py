"""Runs the suite as `python -m ringloom_conformance NAME`."""

from ringloom_conformance.command import main

main(prog_name="ringloom-conformance")
