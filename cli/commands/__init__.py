"""The commands, a file for each subject. `yurt.cli.tree` says which is where."""
