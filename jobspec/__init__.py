"""HCL, and the files that are written in it."""
