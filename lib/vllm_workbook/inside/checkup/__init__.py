"""Uses vLLM as a script written for a GPU would, to find out which parts of CPU mode work on a build."""
