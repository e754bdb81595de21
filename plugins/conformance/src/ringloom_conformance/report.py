"""The summary of a run: the operations that each subject accepts, declines and gets wrong."""

import textwrap

from ringloom.ops.rns import PRIMITIVES
from ringloom.plugin import Backend
from ringloom_conformance.subject import Subject


def untested(subject: Subject) -> list[str]:
    """Return the operations for which the backend lists a kernel, but accepted no case."""
    kernels = subject.tested.kernels if isinstance(subject.tested, Backend) else ()
    return sorted(
        name for name in kernels if not (subject.record(name).checked or subject.record(name).wrong)
    )


def verdict(subject: Subject, whole_suite: bool) -> str | None:
    """Return why the subject fails, or None if it passes.

    A kernel that never ran is a failure only if `whole_suite` says that all the tests were run.
    """
    if subject.is_wrong:
        return "it gets results wrong"
    if not any(record.checked for record in subject.records.values()):
        return "it took no operation, so nothing was checked"
    if whole_suite and untested(subject):
        return "some kernels never ran. Correct their names, or add --cases that they accept"
    return None


def lines(subject: Subject, whole_suite: bool) -> list[str]:
    """Return the lines of one subject's report, with the verdict last."""
    records = dict(sorted(subject.records.items()))
    details = subject.tested.details if isinstance(subject.tested, Backend) else {}
    text = [f"{subject.name} on {subject.device}"]
    text += [f"  {name}: {value}" for name, value in details.items()]
    right = {name: r.checked for name, r in records.items() if r.checked and not r.wrong}
    text += _titled_list("takes", [f"{name} ({count})" for name, count in right.items()])
    not_taken = [name for name, r in records.items() if not (r.checked or r.wrong)]
    primitives = [p.name for p in PRIMITIVES if p.name in not_taken]
    text += _titled_list(
        "leaves to their expansions", [name for name in not_taken if name not in primitives]
    )
    text += _titled_list("leaves to another backend", primitives)
    text += _titled_list("untested", untested(subject) if whole_suite else [])
    for name, record in records.items():
        text += [f"  declines {name}: {reason}" for reason in sorted(record.refusals)[:3]]
    for name in records:
        faults = subject.faults(name)
        text += [f"  WRONG {name} ({len(faults)}): {fault}" for fault in faults[:1]]
    reason = verdict(subject, whole_suite)
    passes = "conforms" if whole_suite else "passes this part of the suite"
    return [*text, f"{subject.name} FAILS: {reason}" if reason else f"{subject.name} {passes}"]


def _titled_list(title: str, names: list[str]) -> list[str]:
    """Return "title: names" as wrapped lines, or no lines if there are no names."""
    text = f"{title}: {', '.join(names)}" if names else ""
    return textwrap.wrap(text, 100, initial_indent="  ", subsequent_indent="    ")
