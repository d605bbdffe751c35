"""The CPU time of every feature, on a small and a large input, beside pyPESTO's."""
