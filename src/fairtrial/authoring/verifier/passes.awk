# Exits with 0 if the second file has every line of the first, as often. Colours, numbers and timings do not count.
{
  gsub(/\033\[[0-9;]*m|[0-9\r]/, "")
  sub(/[ \t]*(\([. ]*m?s\)|\[ *%\]|# time=.*)?[ \t]*$/, "")
  sub(/^[ \t]+/, "")
}
FILENAME == ARGV[1] { wanted[$0]++; total++; next }
wanted[$0] > 0 { wanted[$0]--; found++ }
END { exit !(total && found == total) }
