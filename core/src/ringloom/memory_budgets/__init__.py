"""Memory budgets for keys, plaintexts and ciphertexts. Start with `residency.py`."""
