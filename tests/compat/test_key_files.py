"""A server's context that loads the key files of several clients."""

from pathlib import Path

import pytest

from ringloom.compat import openfhe as fhe
from ringloom.errors import MaterialError, ParameterError
from support.openfhe_steps import context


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


def test_the_static_calls_reach_every_live_context(server, tmp_path):
    client = Client(([1, 1], 8))
    tag, static = client.request.GetKeyTag(), fhe.CryptoContext
    with pytest.raises(ParameterError, match=r"2 contexts .* GetKeyTag"):
        static.SerializeEvalMultKey(tmp_path / "products", fhe.BINARY)
    assert static.SerializeEvalMultKey(tmp_path / "products", fhe.BINARY, keyTag=tag)
    assert static.SerializeEvalSumKey(tmp_path / "sums", fhe.BINARY, client.cc)
    assert len(static.GetAllEvalMultKeys()) == len(static.GetAllEvalSumKeys()) == 2
    static.ClearStaticMapsAndVectors()
    assert static.GetAllEvalMultKeys() == static.GetAllEvalAutomorphismKeys() == {}
    assert static.DeserializeEvalMultKey(tmp_path / "products", fhe.BINARY)
    assert static.DeserializeEvalSumKey(server, tmp_path / "sums", fhe.BINARY)
    assert list(server.GetAllEvalMultKeys()) == [tag]
    assert client.cc.GetAllEvalSumKeys() == {}
    client.check_bootstrap(server)


def test_keys_travel_as_maps_and_vectors(server):
    client = Client(([1, 1], 8))
    tag = client.request.GetKeyTag()
    key_map = fhe.Serialize(client.cc.GetEvalAutomorphismKeyMap(tag), fhe.BINARY)
    vector = fhe.Serialize(client.cc.GetEvalMultKeyVector(tag), fhe.BINARY)
    key_map = fhe.DeserializeEvalKeyMapString(key_map, fhe.BINARY)
    assert tag not in server.GetAllEvalAutomorphismKeys()
    with pytest.raises(MaterialError, match="not 'another'"):
        server.InsertEvalAutomorphismKey(key_map, "another")
    server.InsertEvalAutomorphismKey(key_map, tag)
    server.InsertEvalMultKey(fhe.DeserializeEvalKeyMapVectorString(vector, fhe.BINARY))
    client.check_bootstrap(server)
    square = server.EvalRotate(server.EvalSquare(server.EvalBootstrap(client.request)), 1)
    value = client.cc.Decrypt(client.keys.secretKey, square).GetRealPackedValue()[0]
    assert value == pytest.approx(0.0625, abs=1e-5)


def test_a_bootstraps_keys_can_be_saved_alone(server, tmp_path):
    client = Client(([1, 1], 8), ([1, 1], 16))
    tag, path = client.request.GetKeyTag(), tmp_path / "keys"
    assert fhe.SerializeEvalBootstrapKey(path, fhe.BINARY, client.cc, tag, 8)
    assert fhe.DeserializeEvalBootstrapKey(path, fhe.BINARY, server, tag, 8)
    indices = server.GetExistingEvalAutomorphismKeyIndices(tag)
    assert set(indices) == {5, pow(5, 16, 512), 511}
    assert fhe.DeserializeEvalBootstrapKey(path, fhe.BINARY, keyTag=tag, indexList=indices)
    assert [slots for slots, setup in server.bootstrap_setups.items() if setup.keys] == [8]
    client.check_bootstrap(server)


def test_the_additions_to_format_1_still_work():
    """Never write these files again. They pin the parameters of each variant of the bootstrap."""
    folder = Path(__file__).parents[1] / "serialization/format1_additions/openfhe"

    def load(kind, name):
        return getattr(fhe, f"Deserialize{kind}")(folder / name, fhe.BINARY, security_bits=None)[0]

    cc, product = load("CryptoContext", "context"), load("Ciphertext", "product")
    cc.InsertEvalMultKey([load("EvalKey", "product_key")])
    cc.InsertEvalAutomorphismKey(load("EvalKeyMap", "key_map"))
    secret, switch = load("PrivateKey", "new_secret"), load("EvalKey", "switch_key")
    assert (product.NumberCiphertextElements(), product.GetLevel()) == (3, 2 * 11)
    refreshed, cosines = cc.EvalBootstrap(product), cc.EvalFEFuncBootstrap(product, [0, 0.5])
    assert refreshed.GetLevel() == 2 * 10
    for result, wanted in ((refreshed, 0.25), (cosines, 0.5**0.5)):
        values = cc.Decrypt(secret, cc.KeySwitch(result, switch)).GetRealPackedValue()
        assert values[0] == pytest.approx(wanted, abs=1e-6)
