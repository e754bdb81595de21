"""Joint keys: several parties compute on their pooled data, and none can decrypt alone.

Each party has a secret of its own. The joint secret is their sum, and no process ever holds it. To
make a key or to decrypt, each party publishes a share, which is a polynomial made from its own
secret, and the shares are added up.

Start reading at `party.py`, which takes one party through the rounds, and `combining.py`, which
adds the shares. `public_key.py`, `galois_keys.py`, `relinearization.py` and `decryption.py` have
the equations of one protocol each. `docs/multiparty.md` states the threat model.
"""

from ringloom.multiparty.combining import decrypt, joint_keys
from ringloom.multiparty.party import Party
from ringloom.multiparty.session import Session

__all__ = ["Party", "Session", "decrypt", "joint_keys"]
