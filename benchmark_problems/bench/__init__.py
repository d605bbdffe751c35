"""The timing suite: this package beside stock pyPESTO, on the same PEtab files."""
