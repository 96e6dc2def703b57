#!/bin/bash
# Runs the instance's own test script offline, and grades its log as swebench does.
for python in /opt/miniconda3/bin/python3 /usr/bin/python3 /usr/local/bin/python3 ""; do
  "$python" -I -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null && break
done
[ -n "$python" ] || { echo "the image has no Python 3.10 or newer for swebench's parsers"; exit 1; }

export PIP_NO_INDEX=1 PIP_DISABLE_PIP_VERSION_CHECK=1
[ -d /tests/wheelhouse ] && export PIP_FIND_LINKS=/tests/wheelhouse
bash /tests/eval.sh >/logs/verifier/test_output.txt 2>&1
tail -n 40 /logs/verifier/test_output.txt
rm -f /logs/verifier/reward.txt /logs/verifier/reward.json
"$python" -I -X utf8 /tests/grade.py /tests /logs/verifier/test_output.txt /logs/verifier
