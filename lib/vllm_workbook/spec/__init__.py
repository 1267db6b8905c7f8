"""What to run, as plain data that every command shares and each result stores."""
