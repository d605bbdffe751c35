"""The studies of the two papers, as a Snakemake workflow. See docs/studies.md."""
