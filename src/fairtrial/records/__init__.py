"""The typed records that fairtrial stores, prints as JSON and returns from its API.

Their field names are part of the stored format, so they never change. In a figure, None means "not measured". A field
described as an artifact holds the SHA-256 under which the store keeps a file.
"""
