"""The tests, from the ground up. The first rung that fails is where to look."""
