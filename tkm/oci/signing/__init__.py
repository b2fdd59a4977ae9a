"""Signatures, as cosign writes and reads them."""
