"""Decides which slot holds each element of each encrypted tensor.

Start with `pack.py`, the pass. It asks `arrangement.py` for each tensor's layout, and that asks
`layouts.py` which layout makes a linear map cheapest. `convolution.py`, `dense.py` and
`products.py` have special methods for large layers and for products of two inputs. `plans.py` works
out the rotations of a packed map, for the stages that follow.
"""
