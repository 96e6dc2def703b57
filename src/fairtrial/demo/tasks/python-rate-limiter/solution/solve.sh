#!/bin/sh
cp /solution/limiter.py /app/limiter.py
