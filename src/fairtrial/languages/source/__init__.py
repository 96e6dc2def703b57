"""Reading and editing source code, by its syntax."""
