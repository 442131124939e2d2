"""Hides an optional part of jsonschema from the programs that tests start.

The real module builds its parsers on import, which is most of the time that a server takes to
start. It checks the `iri` formats, and no schema of ours or of Jupyter's uses them.
"""

raise ImportError("hidden by the tests")
