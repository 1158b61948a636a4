"""What a patch really does. A rule says `error` only when it is sure."""
