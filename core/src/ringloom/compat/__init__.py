"""Other libraries' Python interfaces: `ringloom.compat.openfhe` and `ringloom.compat.fideslib`."""
