#!/bin/sh
# Passes only if the runner names every test in passes.txt as passed. Anything else, a crash included, leaves the 0.
echo 0 > /logs/verifier/reward.txt
cd /app || exit 0
while IFS= read -r path; do rm -rf "/app/$path"; done < /tests/replaced.txt
cp -R /tests/files/. /app/ || exit 0
output=$(
@COMMAND@
)
code=$?
printf '%s\n' "$output"
printf '%s\n' "$output" | LC_ALL=C awk -f /tests/passes.awk /tests/passes.txt - || exit 0
@EXIT@
echo 1 > /logs/verifier/reward.txt
