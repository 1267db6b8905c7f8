"""The bundle: a comment, a script and an archive to give to a pull request. Nothing is ever posted."""
