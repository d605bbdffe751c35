"""Test problems with a known truth, and the programs that measure the package on them."""
