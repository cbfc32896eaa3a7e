"""What a map holds, and the file that holds it."""
