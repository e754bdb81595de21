"""A small context of ringloom.compat.openfhe with its keys."""

from ringloom.compat import openfhe as fhe
from support.openfhe_steps import context

X = [0.5, -0.25, 1.0]


def made(**options):
    params = fhe.CCParamsCKKSRNS()
    for name, value in options.items():
        getattr(params, f"Set{name}")(value)
        assert getattr(params, f"Get{name}")() == value
    return fhe.GenCryptoContext(params)


class Session:
    def __init__(self, technique="FLEXIBLEAUTO", depth=3, **options):
        self.cc, self.keys = context(fhe, technique, depth, **options)

    def encrypt(self, values=X, *arguments):
        return self.cc.Encrypt(
            self.keys.publicKey, self.cc.MakeCKKSPackedPlaintext(values, *arguments)
        )

    def read(self, x, count=3):
        plaintext = self.cc.Decrypt(self.keys.secretKey, x)
        plaintext.SetLength(count)
        return plaintext.GetRealPackedValue()
