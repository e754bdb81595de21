"""The suite that any Ringloom backend must pass. Its command is `ringloom-conformance NAME`."""

from ringloom_conformance.samples import Case

__all__ = ["Case"]
