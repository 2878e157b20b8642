"""The functions of HCL, in plain Python. `library` converts their arguments, and places their errors."""
