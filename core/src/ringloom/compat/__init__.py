"""The Python interfaces of OpenFHE and FIDESlib, implemented on Ringloom.

A program imports `ringloom.compat.openfhe` or `ringloom.compat.fideslib` in place of the original
module. Names in CamelCase come from the original library. They have a docstring only if their
behaviour differs from that library's or is not obvious. The lower-case members of contexts and
values are mostly for use within this package.

Each of the two modules has a `CryptoContext`, which is built as a chain of subclasses with one file
for each group of calls: `context`, `arithmetic`, `rotations`, `sums`, `series` and `bootstrapping`.
For OpenFHE the chain continues with `key_tables` and `crypto_context`, and for FIDESlib with
`caches` and `fideslib`.

Start reading at `context.py`, then `values.py` for ciphertexts and keys, and `levels.py` for how
OpenFHE's levels relate to Ringloom's depths. `options` and `parameters` turn `CCParams` into a
CkksConfig. `serializing`, `files` and `key_files` save and load, and `exclusions` lists what is
left out.
"""
