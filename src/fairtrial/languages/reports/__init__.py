"""Reading the result of each test from a verifier's reports and output. Formats that one runner owns are with it."""
