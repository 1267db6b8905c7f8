"""The catalogued defects, their notebooks' parameters, and which releases have them."""
