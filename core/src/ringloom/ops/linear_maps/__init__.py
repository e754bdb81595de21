"""Linear maps between flattened tensors, each kept as its weights and its structure.

The compiler turns every linear step of a model, such as a convolution, a sum or a transpose, into a
`LinearMap`. A convolution's matrix has far more nonzero entries than the layer has weights, so the
matrix is not stored. A map applies itself through torch, and lists its entries a chunk at a time
when its diagonals are needed.

Start with `base.py`, which has the interface. The other modules are:

- `views`, `layers`, `composites`: maps between tensors in their logical shapes.
- `packed`, `folding`: packed maps, which act on the slot vectors in which tensors are laid out.
- `diagonal_form`: a packed map as rotations and diagonals on ciphertexts.
- `structure`: a map as JSON text and arrays, which is how a Program holds it.
- `operations`: the operations that compute the diagonals when a Program is linked.
"""
