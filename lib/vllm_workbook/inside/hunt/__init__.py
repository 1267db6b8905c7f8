"""The part of a hunt that runs in a build, whatever its target."""
