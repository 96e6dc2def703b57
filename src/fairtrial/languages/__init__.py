"""What fairtrial knows about programming languages: one file for each, listed in `registry.py`.

`base.py` has the types that those files fill in. `reports/` and `source/` hold the tools that all languages share.
"""
