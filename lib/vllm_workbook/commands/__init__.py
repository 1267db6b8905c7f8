"""What each command does. `cli.py` parses the arguments, and imports a command only when it is chosen."""
