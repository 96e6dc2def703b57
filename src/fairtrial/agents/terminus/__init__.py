"""Harbor's terminus-2. As on Harbor it runs on the host, in a Python of its own, and drives tmux in the sandbox."""
