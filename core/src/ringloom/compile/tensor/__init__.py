"""The passes on logical tensors: folding, ranges and the approximation of activations."""
