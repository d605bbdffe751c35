"""Joins a simulator, the likelihood and the terms into an objective, and that into a problem."""
