"""Joint keys: several parties compute on their pooled data, and none can decrypt alone.

The joint secret is the sum of the parties' secrets, and no process ever holds it. Start reading at
`party.py`, which takes one party through the rounds. `public_key.py`, `galois_keys.py`,
`relinearization.py` and `decryption.py` have the equations of one protocol each.
`docs/multiparty.md` states the threat model.
"""

from ringloom.multiparty.combining import decrypt, joint_keys
from ringloom.multiparty.party import Party
from ringloom.multiparty.session import Session

__all__ = ["Party", "Session", "decrypt", "joint_keys"]
