"""One module for each study. Its ``measure`` does one job, and keeps finished work on disk."""
