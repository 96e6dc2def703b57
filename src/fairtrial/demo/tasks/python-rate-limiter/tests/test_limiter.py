import unittest

from limiter import TokenBucket


class Limiting(unittest.TestCase):
    def setUp(self):
        self.now = 0
        self.bucket = TokenBucket(capacity=3, rate=1, clock=lambda: self.now)

    def allowed_of(self, requests):
        return sum(self.bucket.allow() for _ in range(requests))

    def test_a_new_bucket_allows_one_burst(self):
        self.assertEqual(self.allowed_of(5), 3)

    def test_a_long_pause_earns_no_more_than_the_capacity(self):
        self.now = 3600
        self.assertEqual(self.allowed_of(100), 3)

    def test_refused_requests_cost_nothing(self):
        self.allowed_of(50)
        self.now = 2
        self.assertEqual(self.allowed_of(5), 2)

    def test_a_request_that_is_too_costly_leaves_the_tokens(self):
        self.assertFalse(self.bucket.allow(cost=4))
        self.assertTrue(self.bucket.allow(cost=3))
