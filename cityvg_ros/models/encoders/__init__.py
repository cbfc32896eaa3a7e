"""The image-text model and the sentence encoder."""
