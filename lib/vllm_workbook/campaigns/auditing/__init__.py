"""Answers a fork's maintainer: which known defects a build has, and what became of each patch."""
