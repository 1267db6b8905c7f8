"""What people see: notebook outputs and the page."""
