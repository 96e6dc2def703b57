"""Episodes for reinforcement learning: trials on tasks that are kept ready. Nothing of them is stored."""
