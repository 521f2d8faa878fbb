"""The command line: its flags, what each command reads and writes, and what it prints."""
