"""What each command does, once `main` has read its arguments."""
