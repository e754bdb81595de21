"""Decides which slot holds each element of each encrypted tensor.

A packed tensor is a vector whose length, its period, is a power of two. Its layout gives the
position of each element, and the other positions are padding. A packed map is a linear map between
two such vectors. A map's `width` is the length of its operand, its `height` that of its result, and
`products` the number of multiplications that it takes in the clear.

A packed map is computed by the diagonal method: a sum of rotations of the operand, each multiplied
by one diagonal of the matrix. A mask is a plaintext of zeros and ones that selects slots. A product
with a mask or any other plaintext uses a depth. Work is time, counted in key switches. `slots` is
the number of slots in one ciphertext, and a public tensor is one that is not encrypted.

Start with `pack.py`, the pass. It gets each tensor's layout from `arrangement.py`, which asks
`layouts.py` for the layout that makes a linear map cheapest. `convolution.py` and `dense.py`
compute large layers "row by row": they give every row of a tensor the same number of slots, so that
the diagonals repeat and are small to store. `products.py` lays out a product of two matrices that
both depend on the inputs. `plans.py` works out the rotations of a packed map, for later stages.
"""
