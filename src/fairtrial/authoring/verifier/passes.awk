# Exits with 0 if each of the first `total` lines comes again, as often. Colours, numbers and timings do not count.
version == "" && /^PHPUnit [0-9]/ { version = $2 + 0 }
{
  gsub(/\033\[[0-9;]*m|[0-9\r]/, "")
  sub(/[ \t]*(\([. ]*m?s\)|\[ *%\]|# time=.*)?[ \t]*$/, "")
  # From version 10, PHPUnit warns of a test that passed. Before, it may have stopped early or asserted nothing.
  sub(/^ (⚠|☢) /, version >= 10 ? "✔ " : "⚠ ")
  sub(/^[ \t]+/, "")
  # Go prints a result straight after any output that lacks a final newline.
  sub(/^.*--- PASS: /, "--- PASS: ")
}
NR <= total { wanted[$0]++; next }
# What a test logs comes between unittest's name for it and its result.
/ \.\.\. (ok|FAIL|ERROR|expected failure|unexpected success)$/ || /^(FAIL|ERROR)$|(^| \.\.\. )skipped / { head = "" }
!/ \.\.\. (ok|FAIL|ERROR|skipped .*|expected failure|unexpected success)$/ && match($0, / \.\.\.( |$)/) {
  if (wanted[substr($0, 1, RSTART) "... ok"] > 0) head = substr($0, 1, RSTART) "... "
}
$0 == "ok" && head != "" { $0 = head $0; head = "" }
# A clean pass will do where the solution itself gets a warning.
!(wanted[$0] > 0) { sub(/^✔ /, "⚠ ") }
wanted[$0] > 0 { wanted[$0]--; found++ }
END { exit !(total > 0 && found == total) }
