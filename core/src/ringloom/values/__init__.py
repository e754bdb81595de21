"""Ciphertexts, plaintexts and keys, with their types, encoding and randomness."""
