"""The daemonless runtime: bubblewrap over overlay layers."""
