"""What any part may need from the machine: folders, locks, git, HTTP and child processes."""
