"""The demo, with its example tasks and scripted agents."""
