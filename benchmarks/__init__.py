"""Time each step beside what a user would otherwise run."""
