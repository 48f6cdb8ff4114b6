"""The results folder with its history, and the files that go into it."""
