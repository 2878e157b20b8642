"""How the records that several commands show are laid out. Each function turns JSON into lines."""
