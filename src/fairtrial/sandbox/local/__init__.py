"""The `local` runtime: bubblewrap over overlay layers, with no Docker engine or system service needed."""
