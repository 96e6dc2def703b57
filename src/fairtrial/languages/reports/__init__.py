"""Per-test results, from the reports and the output of test runners."""
