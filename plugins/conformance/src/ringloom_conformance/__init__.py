"""The test suite that any Ringloom backend must pass. Run it with `ringloom-conformance NAME`.

The tests are in `ladder/`, from the simplest up. They use three terms:

- A case is an operation with its operands' types. `cases.py` lists them.
- A sample is a case with actual operands and the expected results (`samples.py`).
- A subject is a backend or runner under test (`subject.py`). A runner wraps a linked executable to
  change how it runs, for example as a CUDA graph.

Start with `harness.py`, which runs samples on subjects. `command.py` has the command line, and
`report.py` writes the summary of a run. A plugin uses `Case` to supply cases for its own
operations.
"""

from ringloom_conformance.samples import Case

__all__ = ["Case"]
