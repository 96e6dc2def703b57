#!/bin/sh
cp /solution/versions.js /app/versions.js
