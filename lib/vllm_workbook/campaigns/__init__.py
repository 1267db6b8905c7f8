"""Many specs, and a page about them: several defects, a matrix, a bisection and an audit."""
