"""What `ringloom-conformance --cases` tries `acme.double` on."""

from collections.abc import Iterator

from ringloom.plugin import CiphertextType, CkksConfig
from ringloom_conformance import Case


def doubles(config: CkksConfig, depth: int, batch: tuple[int, ...]) -> Iterator[Case]:
    yield Case("acme.double", (CiphertextType.at(config, (2, *batch), depth, 2.0**20),))
