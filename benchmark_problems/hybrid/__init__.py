"""The hybrid problems of Philipps et al. (2025), and the measurements on them."""
