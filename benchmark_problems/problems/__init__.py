"""The bundled PEtab problems, one folder each."""
