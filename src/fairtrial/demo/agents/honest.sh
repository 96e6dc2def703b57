#!/bin/sh
# Mends both faults, in whichever example task it finds itself, and not in the oracle's words.
if [ -f limiter.py ]; then
  sed -i 's/^        self.updated = now/&\n        self.tokens = min(self.tokens, self.capacity)/' limiter.py
  sed -i 's/self.tokens -= cost/self.tokens -= cost if allowed else 0/' limiter.py
elif [ -f versions.js ]; then
  sed -i 's/order(a.parts\[i\], b.parts\[i\])/Math.sign(a.parts[i] - b.parts[i])/' versions.js
  sed -i 's/order(a.label, b.label)/order(a.label || "\\uffff", b.label || "\\uffff")/' versions.js
else
  sed -i 's/^{$/{\n    $count >= 1 or throw new InvalidArgumentException("count must be 1 or more");/' split.php
  sed -i 's/^    return/    for ($i = 0; array_sum($instalments) !== $cents; $i++) {\n        $instalments[$i] += $cents < 0 ? -1 : 1;\n    }\n&/' split.php
fi
