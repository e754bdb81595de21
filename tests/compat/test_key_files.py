"""A server's context that loads the key files of several clients."""

import pytest

from ringloom.compat import openfhe as fhe
from ringloom.errors import MaterialError, ParameterError
from support.openfhe_programs import context


class Client:
    def __init__(self, *setups):
        self.cc, self.keys = context(fhe, "FLEXIBLEAUTO", 19)
        for budget, slots in setups:
            self.cc.EvalBootstrapSetup(budget, slots=slots)
            self.cc.EvalBootstrapKeyGen(self.keys.secretKey, slots)
        plaintext = self.cc.MakeCKKSPackedPlaintext([0.5, -0.25], 1, 19, None, 4)
        self.request = self.cc.Encrypt(self.keys.publicKey, plaintext)

    def send_keys(self, server, path):
        self.cc.SerializeEvalAutomorphismKey(path, fhe.BINARY)
        assert server.DeserializeEvalAutomorphismKey(path, fhe.BINARY)

    def check_bootstrap(self, server):
        reply = self.cc.Decrypt(self.keys.secretKey, server.EvalBootstrap(self.request))
        assert reply.GetRealPackedValue()[:2] == pytest.approx([0.5, -0.25], abs=1e-5)


@pytest.fixture
def server():
    fhe.ReleaseAllContexts()
    return context(fhe, "FLEXIBLEAUTO", 19)[0]


def test_a_key_file_with_another_level_budget_is_refused_whole(server, tmp_path):
    first, other = Client(([1, 1], 8)), Client(([1, 1], 4), ([2, 2], 8))
    first.send_keys(server, tmp_path / "keys")
    with pytest.raises(ParameterError, match=r"8 slots .* \[2, 2\], .* has \[1, 1\]"):
        other.send_keys(server, tmp_path / "keys")
    text = fhe.SerializeEvalAutomorphismKeyString(fhe.JSON, other.request.GetKeyTag())
    with pytest.raises(ParameterError, match="level budget"):
        fhe.DeserializeEvalAutomorphismKeyString(text, fhe.JSON)
    first.check_bootstrap(server)
    with pytest.raises(MaterialError, match="EvalRotateKeyGen"):
        server.EvalRotate(other.request, 1)
    with pytest.raises(MaterialError, match="EvalBootstrapSetup for 4 slots"):
        server.EvalBootstrapKeyGen(other.keys.secretKey, 4)

    separate = context(fhe, "FLEXIBLEAUTO", 19)[0]
    other.send_keys(separate, tmp_path / "keys")
    other.check_bootstrap(separate)


def test_key_files_share_a_budget_or_bring_one_for_other_slots(server, tmp_path):
    clients = [Client(([1, 1], 8)), Client(([1, 1], 8)), Client(([2, 2], 4))]
    for client in clients:
        client.send_keys(server, tmp_path / "keys")
    for client in clients:
        client.check_bootstrap(server)
