#!/bin/sh
# Mends one of the two faults.
if [ -f limiter.py ]; then
  sed -i 's/self.tokens -= cost/self.tokens -= cost if allowed else 0/' limiter.py
elif [ -f versions.js ]; then
  sed -i 's/order(a.parts\[i\], b.parts\[i\])/Math.sign(a.parts[i] - b.parts[i])/' versions.js
else
  sed -i 's/^{$/{\n    $count >= 1 or throw new InvalidArgumentException("count must be 1 or more");/' split.php
fi
