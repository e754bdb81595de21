"""Decides which slot holds each element of each encrypted tensor.

A packed tensor is a vector whose length, its period, is a power of two. Its layout gives the
position of each element, and the other positions are padding. A packed map is a linear map between
two such vectors. A mask is a plaintext of zeros and ones that selects slots, and a product with a
mask uses a depth.

Start with `pack.py`, the pass. It gets each tensor's layout from `arrangement.py`, which asks
`layouts.py` for the layout that makes a linear map cheapest. `convolution.py` and `dense.py` have
special methods for large layers, and `products.py` for a product of two matrices that both depend
on the inputs. `plans.py` works out the rotations of a packed map, for the stages that follow.
"""
