#!/bin/sh
if cd /app && PYTHONPATH=/tests python3 -m unittest -v test_limiter; then
  echo 1 > /logs/verifier/reward.txt
else
  echo 0 > /logs/verifier/reward.txt
fi
