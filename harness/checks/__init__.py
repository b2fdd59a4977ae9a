"""The checks that CI does not run, because they need a GPU, vLLM or other versions of Python."""
