"""The passes that run before packing, on tensors that still have the model's own shapes.

They reduce a model to sums, products, linear maps and polynomials. Start with `linearize.py`. Then
`fold_linear_maps.py` merges neighbouring maps, `infer_ranges.py` finds the range of each
activation's argument, and `approximate_activations.py` fits a polynomial on that range.

These terms are used throughout:

- An activation is any nonlinear elementwise function of an encrypted tensor, such as a ReLU, an
  exponential or a reciprocal.
- A public value is one that is not encrypted. A constant is a public value with known data.
- The user describes an input by a bound, which limits its elements, or by samples, which are
  example inputs. A range is the (low, high) of a value's elements that follows from those.
- A mark is a `tensor.within` operation, which returns its operand unchanged and states its range.
- The goal is the precision that the caller asked of `fc.lower`. If the caller's chain of primes
  proves too short, lowering starts again with `goal.saves_depth`, and then "depth must be saved".
- A pass reads the old Program and builds a new one, with a `Rewriter`. Its `Report` has counts,
  and "decisions", which are lines of text that say what the pass chose.
"""
