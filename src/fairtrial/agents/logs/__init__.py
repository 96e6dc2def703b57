"""Log reading that is common to all harnesses: helpers, the ATIF reader, and recognising which one wrote a file."""
