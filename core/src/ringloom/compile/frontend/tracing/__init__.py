"""The front end for PyTorch code: it runs on tensors without data, which record each operator."""
