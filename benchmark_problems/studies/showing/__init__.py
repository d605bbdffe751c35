"""One module for each study. Its ``show`` turns the records into a figure and tables."""
