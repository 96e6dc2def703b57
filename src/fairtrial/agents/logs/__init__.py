"""What the harnesses' log readers share, the reader of ATIF, and recognising which harness wrote a file."""
