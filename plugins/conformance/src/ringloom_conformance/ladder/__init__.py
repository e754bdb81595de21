"""The suite's tests, in numbered files that each rely on what the earlier ones check.

When several files fail, look first at the one with the lowest number.
"""
