"""`hunt`: search on the ledger, group what fails by cause, and let the real engine confirm it."""
