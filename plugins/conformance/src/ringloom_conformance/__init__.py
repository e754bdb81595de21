"""The test suite that any Ringloom backend must pass. Run it with `ringloom-conformance NAME`.

The tests are in `ladder/`, from the simplest up. They use three terms:

- A case is an operation with its operands' types. `cases.py` lists them.
- A sample is a case with actual operands and the expected results (`samples.py`).
- A subject is a backend or runner under test (`subject.py`).

Start with `harness.py`, which runs samples on subjects. `command.py` is the command, and
`report.py` prints its summary. A plugin uses `Case` to supply cases for its own operations.
"""

from ringloom_conformance.samples import Case

__all__ = ["Case"]
