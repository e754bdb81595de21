"""The Python interfaces of OpenFHE and FIDESlib, implemented on Ringloom.

A program imports `ringloom.compat.openfhe` or `ringloom.compat.fideslib` in place of the original
module. Names in CamelCase are the original's, and have a docstring only if they differ from it or
are not obvious. The lower-case members of contexts and values are mostly this package's own
interface.

Each of the two modules has a `CryptoContext`, which is built as a chain of subclasses with one file
for each group of calls: `context`, `arithmetic`, `rotations`, `sums`, `series` and `bootstrapping`.
OpenFHE's continues with `key_tables` and `crypto_context`, and FIDESlib's with `caches` and
`fideslib`.

Start reading at `context.py`, then `values.py` for ciphertexts and keys, and `levels.py` for how
OpenFHE's levels relate to Ringloom's depths. `options` and `parameters` turn `CCParams` into a
CkksConfig. `serializing`, `files` and `key_files` save and load, and `exclusions` lists what is
left out.
"""
