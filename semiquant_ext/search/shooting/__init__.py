"""Multiple shooting: time courses cut into segments, which an augmented Lagrangian joins."""
