"""The compiler's first stage, which turns a Python function into a Program.

Start with `capture.py`, which captures PyTorch code as tensor operations. It takes the descriptions
of the inputs from `inputs.py`, and the tracer from `tracing/`. `eager_capture.py` captures Engine
calls as CKKS operations. `compiled.py` has `fc.compile`, which uses either of the two and then runs
all the later stages. `sklearn/` converts scikit-learn estimators into PyTorch modules.
"""
