"""Episodes for reinforcement learning, on tasks that are kept ready. Nothing of them is stored."""
