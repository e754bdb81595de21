"""Ranges, depths and errors of a linearized tensor Program, found before any key exists."""
