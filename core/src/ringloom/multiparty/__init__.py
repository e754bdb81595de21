"""Joint keys: several parties compute on their pooled data, and none can decrypt alone.

Each party has a secret of its own. The joint secret is their sum, and no process ever holds it. To
make a key or to decrypt, each party publishes a share, which is a polynomial made from its own
secret, and the shares are added up.

The parties first agree on a Session, which names them and the compiled model. The keys then take
three rounds, in each of which every party sends one message:

1. The commitment is a hash of the party's next message.
2. The key share holds the party's shares of all the keys.
3. The relinearization share holds its second share of the relinearization key, which needs two.

Start reading at `party.py`, which takes one party through the rounds, and `combining.py`, which
adds the shares. `public_key.py`, `galois_keys.py`, `relinearization.py` and `decryption.py` have
the equations of one protocol each. `docs/multiparty.md` states the threat model.
"""

from ringloom.multiparty.combining import decrypt, joint_keys
from ringloom.multiparty.party import Party
from ringloom.multiparty.session import Session

__all__ = ["Party", "Session", "decrypt", "joint_keys"]
