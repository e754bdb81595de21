"""Other libraries' Python interfaces: `ringloom.compat.openfhe` and `ringloom.compat.fideslib`.

Each of the two assembles its `CryptoContext` from layers that they share: `context`, `arithmetic`,
`rotations`, `sums`, `series` and `bootstrapping`, in that order. `levels` keeps OpenFHE's count of
levels beside Ringloom's depths, and `exclusions` lists what is left out. Start with `context`.
"""
