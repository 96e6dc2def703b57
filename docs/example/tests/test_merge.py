import unittest

from intervals import merge


class Merge(unittest.TestCase):
    def test_overlaps_join_in_order(self):
        self.assertEqual(merge([(20, 21), (1, 9), (2, 4)]), [(1, 9), (20, 21)])

    def test_neighbours_join(self):
        self.assertEqual(merge([(1, 2), (3, 4)]), [(1, 4)])

    def test_backwards_is_refused(self):
        self.assertRaises(ValueError, merge, [(2, 1)])
