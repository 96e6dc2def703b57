#!/bin/sh
cp /solution/split.php /app/split.php
