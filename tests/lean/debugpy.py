"""Hides the debugger, which ipykernel imports at every start and which few tests use."""

raise ImportError("hidden by the tests")
