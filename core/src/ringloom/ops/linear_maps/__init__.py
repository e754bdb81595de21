"""Linear maps between flattened tensors, kept as their weights and their structure.

A convolution has far more products than weights. So a map applies itself through torch, and lists
its products only in passing, when its diagonals are wanted. Start with `base.py`.
"""
