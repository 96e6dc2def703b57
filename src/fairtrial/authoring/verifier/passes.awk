# Exits with 0 if each of the first `total` lines comes again, as often. Colours, numbers and timings do not count.
{
  gsub(/\033\[[0-9;]*m|[0-9\r]/, "")
  sub(/[ \t]*(\([. ]*m?s\)|\[ *%\]|# time=.*)?[ \t]*$/, "")
  sub(/^[ \t]+/, "")
}
NR <= total { wanted[$0]++; next }
wanted[$0] > 0 { wanted[$0]--; found++ }
END { exit !(total > 0 && found == total) }
