import unittest

from intervals import length


class Length(unittest.TestCase):
    def test_both_ends_count(self):
        self.assertEqual(length((3, 5)), 3)
