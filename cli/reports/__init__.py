"""What a command has to say, in each format."""
