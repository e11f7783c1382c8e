"""What people read: terminal summaries, figures and self-contained pages."""
