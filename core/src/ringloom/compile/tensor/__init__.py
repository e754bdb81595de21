"""The passes that run before packing, on tensors that still have the model's own shapes.

They reduce a model to sums, products, linear maps and polynomials. Start with `linearize.py`. Then
`fold_linear_maps.py` merges neighbouring maps, `infer_ranges.py` finds the range of each
activation's argument, and `approximate_activations.py` fits a polynomial on that range.
"""
