"""Tries each part of CPU mode and of the hunt on a build."""
