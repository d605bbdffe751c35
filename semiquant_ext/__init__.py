"""Fit ODE models to semi-quantitative readings."""
